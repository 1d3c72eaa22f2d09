"""`interp.generate` on a server."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from interp.chat.prompts import turn_text
from interp.chat.record import Message, Trajectory
from interp.files import PathLike, fingerprint
from interp.journal import resumable
from interp.models.api import wire
from interp.models.api.client import ServerUnusable, complete
from interp.models.api.server import Server
from interp.models.api.token_ids import TokenExchange
from interp.models.lengths import CutOff
from interp.models.prompts.options import with_options
from interp.shards import MANIFEST, shard_paths


class ChatExchange:
    """Messages go to the server, which renders them, and text comes back."""

    path = None

    def __init__(self, server: Server, runs: Sequence[Trajectory]) -> None:
        self._server, self._runs = server, runs
        self.prompts = [wire.request_for(server, run) for run in runs]
        self.tool_formats = [wire.tool_format(server, run) for run in runs]

    def request(self, index: int, temperature: float, limit: int, seed: int) -> dict[str, Any]:
        return {
            **self.prompts[index],
            "temperature": temperature,
            "max_tokens": limit,
            "seed": seed,
        }

    def turn(self, index: int, answer: dict[str, Any]) -> Message:
        return wire.turn_from(self._server, self._runs[index], answer)


def answer_on_server(
    server: Server,
    runs: Sequence[Trajectory],
    seeds: Sequence[int],
    temperature: float,
    max_new_tokens: int,
    out: PathLike | None,
) -> list[Trajectory]:
    """Each of `runs` with the server's reply, or with a turn that says why there is none."""
    exchange = TokenExchange(server, runs) if server.tokenizer else ChatExchange(server, runs)

    cut_off = CutOff(max_new_tokens)

    def work(todo: list[int]) -> Iterator[dict[str, Any]]:
        requests = [exchange.request(i, temperature, max_new_tokens, seeds[i]) for i in todo]
        for at, answer in complete(server, requests, exchange.path) if todo else ():
            if isinstance(answer, str):
                turn = wire.failed_turn(answer)
            elif cause := wire.error_in(answer):
                turn = {**wire.failed_turn(f"the server failed: {cause!s:.300}"), "raw": answer}
            else:
                turn = exchange.turn(todo[at], answer)
            yield {"index": todo[at], "message": turn, "retry": "error" in turn}
            cut_off.count(turn["finish_reason"] == "length", left=len(todo))

    def identity() -> dict[str, Any]:
        return {
            "server": server.address,
            "model": server.model,
            "data": fingerprint([run.id for run in runs], exchange.prompts),
            "temperature": temperature,
            "max_new_tokens": max_new_tokens,
            "seed": fingerprint(seeds),
        }

    try:
        records = resumable(out, "generations", identity, len(runs), work, "generate")
    except ServerUnusable:
        if out and not shard_paths(Path(out)):  # Or the corrected run would be refused as another.
            (Path(out) / MANIFEST).unlink(missing_ok=True)
        raise
    turns = [record["message"] for record in records]
    _warn_of_failures(server, turns, saved=bool(out))
    if temperature > 0:
        _warn_if_greedy(server, runs, turns)
    return [
        replace(
            run,
            messages=[*run.messages, turn],
            meta={
                **with_options(run.meta, server.thinking, server.template_options),
                "model": server.name,
                "tool_format": shown,
            },
        )
        for run, turn, shown in zip(runs, turns, exchange.tool_formats, strict=True)
    ]


def _warn_of_failures(server: Server, turns: list[Message], saved: bool) -> None:
    if causes := [turn["error"] for turn in turns if "error" in turn]:
        again = " Run it again to retry only those." if saved else ""
        warnings.warn(
            f"{len(causes)} of {len(turns)} requests to {server.address} failed, and are unscored "
            f"(the first: {causes[0]}).{again}",
            stacklevel=4,
        )
    if filtered := sum(turn["finish_reason"] == "content_filter" for turn in turns):
        warnings.warn(
            f"the content filter of {server.address} stopped {filtered} of {len(turns)} replies, "
            "which are unscored",
            stacklevel=4,
        )


def _warn_if_greedy(server: Server, runs: Sequence[Trajectory], turns: list[Message]) -> None:
    """`transformers serve` ignores the temperature unless the checkpoint asks for sampling."""
    samples = defaultdict(list)
    for run, turn in zip(runs, turns, strict=True):
        if "sample" in run.meta and "error" not in turn:
            samples[str(run.meta.get("case"))].append((turn_text(turn), turn.get("reasoning")))
    repeated = [texts for texts in samples.values() if len(texts) > 1]
    if repeated and all(len(set(texts)) == 1 for texts in repeated):
        warnings.warn(
            f"each case got the same reply for every sample; {server.address} may be ignoring "
            "the temperature (see docs/reference/servers.md)",
            stacklevel=4,
        )
