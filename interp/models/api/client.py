"""Sending many requests to a `Server` through the official client."""

import base64
import json
import os
import queue
import re
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import openai

from interp.chat.prompts import without_system
from interp.chat.readers import limits
from interp.errors import InputError
from interp.models.api import wire
from interp.models.api.server import Server

Answer = dict[str, Any] | str
"""A reply's JSON, or why there is none."""

_UNKNOWN_MODEL = re.compile(
    r"pinned to|model_not_found|(invalid|unknown|not a valid) model"
    r"|model\b.{0,120}(not found|does not exist)",
    re.IGNORECASE,
)
_NO_SYSTEM_ROLE = re.compile(r"system role (is )?not supported", re.IGNORECASE)
_FIXED_TEMPERATURE = re.compile(
    r"unsupported \w+: .?.?temperature|temperature\W+ ?(does not|is not) support", re.IGNORECASE
)
_FIRST_WAIT, _LONGEST_WAIT = 0.5, 8.0


class ServerUnusable(InputError):
    """No request can succeed: the URL, the key or the model's name is wrong."""


def complete(
    server: Server, requests: Sequence[dict[str, Any]], path: str | None = None
) -> Iterator[tuple[int, Answer]]:
    """Each request's index and answer, as they finish.

    A request is any chat-completion body, or else is for `path`, from the server's root.
    """
    if not requests:
        return
    session, stop = _Session(server), threading.Event()
    todo: queue.SimpleQueue[int] = queue.SimpleQueue()
    done: queue.SimpleQueue[tuple[int, Answer] | Exception] = queue.SimpleQueue()
    for index in range(len(requests)):
        todo.put(index)

    def work() -> None:
        try:
            while not stop.is_set():
                index = todo.get_nowait()
                done.put((index, session.send(requests[index], path)))
        except queue.Empty:
            return
        except Exception as error:
            stop.set()
            done.put(error)

    # Not a thread pool, which would make Ctrl-C wait for every request that hangs.
    for _ in range(min(server.concurrency, len(requests))):
        threading.Thread(target=work, daemon=True).start()
    try:
        for _ in requests:
            if isinstance(result := done.get(), Exception):
                raise result
            yield result
    finally:
        stop.set()
        session.client.close()
    if session.fixed_temperature:
        warnings.warn(f"{server.name} takes no temperature, and used its own", stacklevel=2)


def ask(server: Server, path: str, body: dict[str, Any] | None = None) -> dict[str, Any]:
    """One request that all others depend on. Without a body, it is a GET."""
    session = _Session(server)
    with session.client:
        answer = session.send(body, path)
    if isinstance(answer, str):
        raise ServerUnusable(f"{server.address} did not answer {path}: {answer}")
    return answer


class _Session:
    def __init__(self, server: Server) -> None:
        self.server, self.answered, self.gone = server, False, False
        self.fixed_temperature = False
        self.key = os.environ.get(server.api_key_env, "").strip()
        if not (self.key.isascii() and self.key.isprintable()):
            raise ServerUnusable(f"{server.api_key_env} holds characters that no key can have")
        url = urlsplit(server.url)
        query, headers = dict(parse_qsl(url.query)), {}
        secrets = [self.key, *re.findall("=([^&]*)", url.query), *query.values()]
        if url.username or url.password:
            user, password = unquote(url.username or ""), unquote(url.password or "")
            token = base64.b64encode(f"{user}:{password}".encode()).decode()
            headers["Authorization"] = f"Basic {token}"
            secrets += [password or user, token]
        self.secrets = sorted(filter(None, secrets), key=len, reverse=True)
        self.client = openai.OpenAI(
            base_url=server.address,
            api_key=self.key or "none",  # The client insists on one.
            default_headers=headers,
            default_query=query,
            timeout=server.timeout,
            max_retries=server.retries,
        )

    def send(self, request: dict[str, Any] | None, path: str | None = None) -> Answer:
        """The client retries on an error's status. An error inside a 200 is retried here."""
        for attempt in range(self.server.retries + 1):
            time.sleep(min(_FIRST_WAIT * 2 ** (attempt - 1), _LONGEST_WAIT) if attempt else 0)
            answer = self._attempt(request, path)
            if isinstance(answer, str) or not wire.error_in(answer):
                break
        if not request or path or isinstance(answer, str):
            return answer
        if wire.is_mangled(answer, native="tools" in request):
            # The seed is the same, and the tokens of `logprobs` pass through no parser.
            again = self._attempt({**request, "logprobs": True}, None)
            return (isinstance(again, dict) and wire.as_sampled(again)) or answer
        return answer

    def _attempt(self, request: dict[str, Any] | None, path: str | None) -> Answer:
        if request and self.fixed_temperature:
            request = {key: value for key, value in request.items() if key != "temperature"}
        # While the server is down, thousands of requests should not each sit out a backoff.
        client = self.client.with_options(max_retries=0) if self.gone else self.client
        try:
            url = f"{self.server.address.removesuffix('/v1')}{path}"
            if request is None:
                text = client.get(url, cast_to=str)
            elif path:
                text = client.post(url, cast_to=str, body=request)
            else:
                text = client.chat.completions.with_raw_response.create(
                    model=self.server.model, messages=request["messages"], extra_body=request
                ).text
        except openai.APIStatusError as error:
            self.gone, status, text = False, error.status_code, error.response.text
        except openai.APITimeoutError as error:
            if type(error.__cause__).__name__ == "ConnectTimeout":
                return self._unreachable("the connection timed out")
            return f"no reply within {self.server.timeout:g} s"
        except openai.APIConnectionError as error:
            cause = self._quoted(str(error.__cause__ or error))
            if type(error.__cause__).__name__ == "ConnectError":
                return self._unreachable(cause)
            return f"the connection failed: {cause}"
        else:
            self.gone = False
            return self._parsed(text)
        if status == 400 and request and not path and (reworded := _reworded(request, text)):
            return self._attempt(reworded, None)
        if status == 400 and "temperature" in (request or ()) and _FIXED_TEMPERATURE.search(text):
            self.fixed_temperature = True
            return self._attempt(request, path)
        return self._rejected(status, text)

    def _parsed(self, text: str) -> Answer:
        try:
            raw = json.loads(text, parse_constant=str)
        except (ValueError, RecursionError):
            raw = None
        if isinstance(raw, dict):
            self.answered = True
            try:
                limits.check([[[[raw]]]])  # As deep as it lies in a record.
            except InputError as error:
                return f"the reply cannot be kept: {error}"
            # A stand-in for a key, such as EMPTY, may be a word that the model really wrote.
            keys = [s for s in self.secrets if len(s) >= (16 if s.isalpha() else 8)]
            return _hidden(raw, self.secrets if wire.error_in(raw) else keys)
        if not self.answered and text.lstrip().startswith("<"):
            raise ServerUnusable(f"{self.server.address} sent a web page; {self._url_advice()}")
        return f"the reply is not a JSON object: {self._quoted(text)}"

    def _unreachable(self, cause: str) -> str:
        if not self.answered:
            raise ServerUnusable(
                f"cannot reach {self.server.address} ({cause}); check the URL, and that the "
                "server has started"
            ) from None
        self.gone = True
        return f"the server can no longer be reached: {cause}"

    def _rejected(self, status: int, text: str) -> str:
        cause, server = f"HTTP {status}: {self._quoted(text)}", self.server
        if status == 401 or (status == 403 and not self.answered):
            advice = f"{'check' if self.key else 'put'} the key in {server.api_key_env}"
        elif self.answered:
            return cause
        elif status in (400, 404, 422) and _UNKNOWN_MODEL.search(text):
            advice = f"check the model's name, {server.model!r}"
        elif status in (404, 405):
            advice = self._url_advice()
        else:
            return cause
        raise ServerUnusable(f"{server.address} answered {cause}; {advice}")

    def _url_advice(self) -> str:
        return f"check the URL, which usually ends in /v1, and the name {self.server.model!r}"

    def _quoted(self, text: str) -> str:
        """A server's words on one line. Secrets go first, or the cut could leave half of one."""
        try:
            text = json.dumps(_hidden(json.loads(text), self.secrets), ensure_ascii=False)
        except (ValueError, RecursionError):
            text = _hidden(text, self.secrets)
        line = "".join(filter(str.isprintable, " ".join(text.split())))
        return line if len(line) <= 400 else f"{line[:400]}..."


def _reworded(request: dict[str, Any], complaint: str) -> dict[str, Any] | None:
    """The same request in a form that this server takes, if its complaint says which."""
    if "max_tokens" in request and "'max_completion_tokens' instead" in complaint:
        return {k.replace("max_tokens", "max_completion_tokens"): v for k, v in request.items()}
    messages = request["messages"]
    plain = all(message.keys() == {"role", "content"} for message in messages)
    if plain and _NO_SYSTEM_ROLE.search(complaint) and without_system(messages) != messages:
        return {**request, "messages": without_system(messages)}
    return None


def _hidden(value: Any, secrets: Sequence[str]) -> Any:
    """Servers and proxies sometimes repeat the credentials that they were sent."""
    if isinstance(value, dict):
        return {_hidden(key, secrets): _hidden(item, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [_hidden(item, secrets) for item in value]
    if isinstance(value, str):
        for secret in secrets:
            edge = "" if len(secret) >= 8 else r"\b"  # A key of "x" is not in "maximum".
            value = re.sub(f"{edge}{re.escape(secret)}{edge}", "[redacted]", value)
    return value
