"""Guards on a LlamaIndex agent. Needs the extra `llamaindex`."""

# ruff: noqa: E402
import asyncio
from collections.abc import Sequence
from typing import Any

from interp.chat.record import Message
from interp.errors import import_extra
from interp.guard.decision import error_text, result_text
from interp.guard.guards import Guards

import_extra("llama_index.core", "llamaindex")

from llama_index.core.agent.workflow import AgentOutput, FunctionAgent, ToolCallResult
from llama_index.core.llms import ChatMessage, ChatResponse, TextBlock

__all__ = ["GuardedAgent"]


class GuardedAgent(FunctionAgent):
    """A `FunctionAgent` whose turns are reviewed: `GuardedAgent(llm=, tools=, guards=)`.

    After a block, the run's response is the guards' message.
    """

    guards: Guards

    async def take_step(
        self, ctx: Any, llm_input: list[ChatMessage], tools: Sequence[Any], memory: Any
    ) -> AgentOutput:
        offered = [tool.metadata.to_openai_tool(skip_length_check=True) for tool in tools]
        while True:  # The guards count the retries, and block once they are spent.
            output = await super().take_step(ctx, llm_input, tools, memory)
            turns = await ctx.store.get(self.scratchpad_key)
            run = {"messages": [*map(self._as_message, [*llm_input, *turns])], "tools": offered}
            review = await asyncio.to_thread(self.guards.review, run)
            if review.ok:
                return output
            await ctx.store.set(self.scratchpad_key, [*turns, *map(_as_feedback, review.messages)])
            if review.status == "blocked":
                notice = ChatMessage(role="assistant", content=review.messages[0]["content"])
                return AgentOutput(response=notice, current_agent_name=self.name)

    async def handle_tool_call_results(
        self, ctx: Any, results: list[ToolCallResult], memory: Any
    ) -> None:
        """LlamaIndex prints data as Python, and failures as plain text. Guards read JSON."""
        for output in (result.tool_output for result in results):
            raw = output.raw_output
            if output.is_error:
                output.blocks = [TextBlock(text=error_text("tool_error", output.content))]
            elif isinstance(raw, dict | list) and output.content == str(raw):
                output.blocks = [TextBlock(text=result_text(raw))]
        await super().handle_tool_call_results(ctx, results, memory)

    def _as_message(self, given: ChatMessage) -> Message:
        message: Message = {"role": given.role.value, "content": given.content or ""}
        if message["role"] == "assistant":
            # As the framework reads them, since it repairs broken arguments and runs the result.
            calls = self.llm.get_tool_calls_from_response(
                ChatResponse(message=given), error_on_no_tool_call=False
            )
            message["tool_calls"] = [
                {"id": call.tool_id, "name": call.tool_name, "arguments": call.tool_kwargs}
                for call in calls
            ]
        elif message["role"] == "tool":
            message["tool_call_id"] = given.additional_kwargs.get("tool_call_id")
        return message


def _as_feedback(message: Message) -> ChatMessage:
    if "tool_call_id" not in message:
        return ChatMessage(role="user", content=message["content"])
    fields = {"tool_call_id": message["tool_call_id"]}
    return ChatMessage(role="tool", content=message["content"], additional_kwargs=fields)
