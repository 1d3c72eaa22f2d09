"""`interp check-model`: what a model offers, and why the rest is refused."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import interp
from interp.errors import InputError
from interp.models.names import SINGLE_LAYER_SITES, SITES, SPANS
from interp.workspace.options import LoadOptions

if TYPE_CHECKING:
    from interp.models.model import Model

_TOOL_FORMATS = {
    "native": "the chat template shows tools and calls",
    "native_prompt": "the chat template shows tools, but the calls of the turn under study are "
    "written as plain text",
    "fallback": "the chat template is missing, or loses tools or calls, so they are written as "
    "plain text",
}


@dataclass(frozen=True, kw_only=True)
class CheckModelConfig(LoadOptions):
    """List a model's sites, spans, tool format and fast paths, with the reason for each refusal."""

    model: str
    """A hub id, or a folder with a model or an adapter. It may also be given first, bare."""


def check_model(config: CheckModelConfig) -> dict[str, Any]:
    from interp.workspace.folder import metric, summary_of

    model = interp.load(config.model, **config.load_options())
    sites, paths = _sites(model), _fast_paths(model)
    spans, formats = _spans_and_formats(model)
    context = f"{model.reach.context} tokens" if model.reach.context else "no stated limit"
    findings = {
        "model": f"{model.name}: {model.network.config.model_type}, {model.n_layers} layers, "
        f"{model.describe()['dtype']} on {model.device}; context: {context}",
        "sites": _section("Sites", {name: _site_line(name, site) for name, site in sites.items()}),
        "spans": _section("Spans", {name: _line(span) for name, span in spans.items()}),
        "tool_format": _section(
            "Tool format",
            {case: f"{found['format'] or 'none'}: {found['reason']}" for case, found in formats},
        ),
        "fast_paths": _section("Fast paths", {name: _line(path) for name, path in paths.items()}),
    }
    return summary_of({"layers": metric(model.n_layers)}, findings) | {
        "model": model.describe(),
        "sites": sites,
        "spans": spans,
        "tool_format": dict(formats),
        "fast_paths": paths,
    }


def _sites(model: Model) -> dict[str, dict[str, Any]]:
    sites = {}
    for site in SITES:
        refused = defaultdict(list)
        for point, reason in model.layout.refused.items():
            if point.site == site:
                refused[reason].append(point.layer)
        sites[site] = {
            "layers": [point.layer for point in model.layout.widths if point.site == site],
            "refused": [{"layers": layers, "reason": why} for why, layers in refused.items()],
        }
    return sites


def _fast_paths(model: Model) -> dict[str, dict[str, Any]]:
    reach, differs = model.reach, "the model's own pass gives other values, or it has no such cache"
    shared = _verdict(True)
    if not model.shares_prefixes:
        shared = _verdict(False, f"its layers cannot run a prefix tree: {differs}")
    elif reach.tree_limit == 0:
        shared = _verdict(False, "it attends by place in the row rather than by position")
    elif reach.tree_limit is not None:
        cause = "rotary frequencies change"
        cause = cause if reach.tree_limit == reach.batch_limit else "attention window begins"
        shared = _verdict(True, f"up to {reach.tree_limit} tokens, past which its {cause}")
    alone = reach.batch_limit and f"up to {reach.batch_limit} tokens; longer sequences run alone"
    cached = _verdict(True, alone or None) if model.splits_prompts else _verdict(False, differs)
    return {
        "shared_prefixes": shared,
        "long_prompts_in_parts": cached,
        "cached_generation": cached,
        "batches": _verdict(True, alone or None),
    }


def _spans_and_formats(model: Model) -> tuple[dict[str, Any], list[tuple[str, dict[str, Any]]]]:
    """Found by rendering conversations that between them hold every span."""
    from interp.chat.normalise import as_trajectory
    from interp.models.prompts.rendering import render

    schema = {"type": "object", "properties": {"port": {"type": "string"}}}
    calls = [{"function": {"name": "tide", "arguments": {"port": p}}} for p in ("Brest", "Cork")]
    system, user = {"role": "system", "content": "Be brief."}, {"role": "user", "content": "Tide?"}
    call = {"role": "assistant", "reasoning": "I need the tool.", "tool_calls": calls[:1]}
    result, answer = {"role": "tool", "content": "High"}, {"role": "assistant", "content": "High."}
    conversations = {
        "one_call": [system, user, call],
        "tool_result": [system, user, call, result, answer],
        "parallel_calls": [system, user, {**call, "tool_calls": calls}, result, result, answer],
    }
    found: set[str] = set()
    formats: list[tuple[str, dict[str, Any]]] = []
    missing = "it was not found in a rendered conversation"
    for case, messages in conversations.items():
        tools = [interp.Tool("tide", "The tide at a port.", schema)]
        try:
            run = as_trajectory({"id": case, "messages": messages, "tools": tools})
            rendered = render(model.chat, run)
        except InputError as error:
            missing = str(error).removeprefix(f"example {case!r}: ")
            formats.append((case, {"format": None, "reason": missing}))
            continue
        found |= {span.name for span in rendered.spans}
        name = str(rendered.tool_format)
        formats.append((case, {"format": name, "reason": _TOOL_FORMATS[name]}))
    return {s: _verdict(True) if s in found else _verdict(False, missing) for s in SPANS}, formats


def _verdict(available: bool, reason: str | None = None) -> dict[str, Any]:
    return {"available": available, "reason": reason}


def _line(verdict: dict[str, Any]) -> str:
    return ": ".join(filter(None, ["yes" if verdict["available"] else "no", verdict["reason"]]))


def _site_line(name: str, site: dict[str, Any]) -> str:
    if not site["refused"]:
        return "yes" if name in SINGLE_LAYER_SITES else "every layer"
    if not site["layers"]:
        return "refused: " + "; ".join(refusal["reason"] for refusal in site["refused"])
    refusals = (f"refused at {r['layers']}: {r['reason']}" for r in site["refused"])
    return "; ".join([f"layers {site['layers']}", *refusals])


def _section(title: str, lines: dict[str, str]) -> str:
    width = max(map(len, lines))
    return "\n".join([title, *(f"  {name:{width}}  {line}" for name, line in lines.items())])
