"""Guards on a LangChain agent. Needs the extra `langchain`."""

# ruff: noqa: E402
import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from interp.chat.record import Message
from interp.errors import InputError, import_extra
from interp.guard.guards import Guards
from interp.guard.history import status_of

import_extra("langchain", "langchain")

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, hook_config
from langchain_core.messages import BaseMessage, HumanMessage, ToolMessage
from langchain_core.utils.function_calling import convert_to_openai_tool

__all__ = ["GuardMiddleware"]

_ROLES = {"system": "system", "human": "user", "ai": "assistant", "tool": "tool"}
_NEXT = {"sent_back": "model", "blocked": "end"}


class GuardMiddleware(AgentMiddleware):
    """Reviews each of the model's turns: `create_agent(model, tools, middleware=[..., this])`.

    Put it last, so that it sees the prompt and the tools that the model is really given.
    """

    def __init__(self, guards: Guards) -> None:
        if not isinstance(guards, Guards):
            raise InputError("guards must be a Guards, as in Guards([guard])")
        self._guards = guards

    def wrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]
    ) -> ModelResponse:
        return self._reviewed(request, handler(request))

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        return await asyncio.to_thread(self._reviewed, request, await handler(request))

    @hook_config(can_jump_to=["model", "end"])
    def after_model(self, state: Any, runtime: Any) -> dict[str, str] | None:
        """Past the tools, if the turn was stopped."""
        status = status_of(_as_message(state["messages"][-1]))
        return {"jump_to": _NEXT[status]} if status in _NEXT else None

    def _reviewed(self, request: ModelRequest, response: ModelResponse) -> ModelResponse:
        if request.response_format is not None:
            raise InputError("guards cannot review an agent that has a response_format")
        messages = filter(None, [request.system_message, *request.messages, *response.result])
        tools = [convert_to_openai_tool(tool) for tool in request.tools]
        review = self._guards.review({"messages": [*map(_as_message, messages)], "tools": tools})
        if review.ok:
            return response
        return ModelResponse([*response.result, *map(_as_feedback, review.messages)])


def _as_message(given: BaseMessage) -> Message:
    role = getattr(given, "role", None) or _ROLES[given.type]
    message: Message = {"role": role, "content": str(given.text)}
    if role == "assistant":
        message["tool_calls"] = [
            {"id": call["id"], "name": call["name"] or "", "arguments": call["args"]}
            for kind in ("tool_calls", "invalid_tool_calls")
            for call in getattr(given, kind, ())
        ]
    elif role == "tool":
        message["tool_call_id"] = given.tool_call_id
        if given.status == "error" and status_of(message) == "ran":
            message["status"] = "tool_error"
    return message


def _as_feedback(message: Message) -> BaseMessage:
    if "tool_call_id" not in message:
        return HumanMessage(message["content"])
    return ToolMessage(message["content"], tool_call_id=message["tool_call_id"], status="error")
