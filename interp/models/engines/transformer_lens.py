"""Passes through a TransformerLens `TransformerBridge`, with taps on its hook points."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from interp.errors import InputError
from interp.models.engines.hooks import (
    Finished,
    Tap,
    network_inputs,
    ordered_taps,
    running_as,
    through_tap,
)
from interp.models.loading.layout import Layout, Point, Port
from interp.models.names import lens_hook

_BLOCK_SITES = ("resid_pre", "q", "k", "v", "z", "attn_out", "resid_mid", "mlp_out", "resid_post")


@dataclass(frozen=True, eq=False)
class LensEngine:
    bridge: Any
    layout: Layout
    adapters: tuple[str, ...]
    pattern_layers: tuple[int, ...]
    name: str = "transformer_lens"

    @classmethod
    def over(
        cls, bridge: Any, network: Any, adapters: tuple[str, ...], sample: Tensor
    ) -> "LensEngine":
        """Offer the hook points that fire on `sample` (1, token), and that add up."""
        with torch.no_grad(), running_as(bridge.original_model, adapters):
            logits, cache = bridge.run_with_cache(sample, device="cpu")
        with torch.no_grad(), running_as(network, adapters):
            if not _close(logits, network(input_ids=sample, use_cache=False).logits):
                raise InputError(
                    f"TransformerLens changes the logits of this {type(network).__name__}"
                    + (" with its adapter; merge the adapter or" if adapters else ";")
                    + " use another engine"
                )
            embedded = network.get_input_embeddings()(sample)
        layout = _layout(bridge, cache.cache_dict, embedded)
        layers = [k for k in range(layout.n_layers) if lens_hook("pattern", k) in cache.cache_dict]
        return cls(bridge, layout, adapters, tuple(layers))

    def with_patterns(self, keys: int) -> "LensEngine":
        """Also offer `pattern`: for each token, every head's weights on `keys` positions."""
        widths = {}
        for point, width in self.layout.widths.items():
            widths[point] = width
            if point.site == "resid_pre" and point.layer in self.pattern_layers:
                widths[Point("pattern", point.layer)] = self.layout.n_heads * keys
        return replace(self, layout=replace(self.layout, widths=widths))

    def forward(
        self, input_ids: Tensor, taps: Mapping[Point, Tap], logit_rows: Tensor | None, **inputs: Any
    ) -> Tensor | None:
        taps = ordered_taps(self.layout, taps)
        waiting = set(taps)

        def hook_for(point: Point) -> Callable[..., Tensor]:
            def on_values(values: Tensor, hook: Any) -> Tensor:
                if point.site == "pattern":
                    taps[point](_pattern_rows(values, self.layout.widths[point]))
                else:
                    values = through_tap(values, taps[point], rows=input_ids.numel())
                waiting.discard(point)
                if logit_rows is None and not waiting:
                    raise Finished
                return values

            return on_values

        def only_read_rows(values: Tensor, hook: Any) -> Tensor:
            assert logit_rows is not None
            return values.flatten(0, 1)[logit_rows.to(values.device)][None]

        hooks = [(lens_hook(*point), hook_for(point)) for point in taps]
        if logit_rows is not None:
            hooks.append(("unembed.hook_in", only_read_rows))
        inputs = network_inputs(self.bridge.original_model, inputs)
        logits = None
        with suppress(Finished), running_as(self.bridge.original_model, self.adapters):
            logits = self.bridge.run_with_hooks(input_ids, fwd_hooks=hooks, **inputs)[0]
        if waiting:
            raise RuntimeError(f"the hook on {lens_hook(*min(waiting))} never fired")
        return logits


def build_bridge(network: Any) -> Any:
    """Changes `network` in place."""
    from transformer_lens.model_bridge.sources import build_bridge_from_module

    network.set_attn_implementation("eager")
    architecture = type(network).__name__
    try:
        return build_bridge_from_module(network, architecture, hf_config=network.config)
    except (ValueError, AttributeError, AssertionError, NotImplementedError) as error:
        cause = (str(error).strip() or repr(error)).splitlines()[0]
        raise InputError(f"TransformerLens cannot run this {architecture}: {cause}") from error


def _pattern_rows(pattern: Tensor, width: int) -> Tensor:
    """(batch, head, query, key) to (batch * query, head * key), with zeros for absent keys."""
    padding = width // pattern.shape[1] - pattern.shape[-1]
    return nn.functional.pad(pattern, (0, padding)).transpose(1, 2).reshape(-1, width)


def _close(a: Tensor, b: Tensor) -> bool:
    """Judged on the median too, so that a massive channel hides nothing."""
    tolerance = max(1e-4, 8 * torch.finfo(b.dtype).eps)
    error, size = (a.cpu().float() - b.cpu().float()).abs(), b.cpu().float().abs()
    return all(
        measure(error) <= tolerance * measure(size) for measure in (torch.median, torch.norm)
    )


def _layout(bridge: Any, seen: dict[str, Tensor], embedded: Tensor) -> Layout:
    n_layers = bridge.cfg.n_layers
    in_blocks = [Point(site, layer) for layer in range(n_layers) for site in _BLOCK_SITES]
    points = [Point("embed", 0), *in_blocks, Point("final_norm", 0)]
    values = {point: seen[name] for point in points if (name := lens_hook(*point)) in seen}
    refused = {p: "TransformerLens has no such hook point" for p in points if p not in values}
    if points[0] in values and not _close(values[points[0]], embedded):
        refused[points[0]] = "TransformerLens's hook_embed is not the token embeddings"
    for layer in range(n_layers):
        before, attention, middle, mlp, after = (
            values.get(Point(site, layer))
            for site in ("resid_pre", "attn_out", "resid_mid", "mlp_out", "resid_post")
        )
        if before is None or after is None:
            raise InputError(f"TransformerLens shows no residual stream at layer {layer}")
        if attention is None or mlp is None or not _close(before + attention + mlp, after):
            why = "TransformerLens's hook points do not add up to resid_post - resid_pre"
            refused |= {Point(site, layer): why for site in ("attn_out", "resid_mid", "mlp_out")}
        elif middle is None or not _close(before + attention, middle):
            refused[Point("resid_mid", layer)] = "TransformerLens shows no stream between sublayers"

    # The logit lens calls the last norm and the head by their paths.
    paths = {module: path for path, module in bridge.original_model.named_modules()}
    norm = Point("final_norm", 0)
    return Layout(
        n_layers=n_layers,
        n_heads=bridge.cfg.n_heads,
        head=paths[bridge.unembed],
        widths={point: values[point][0, 0].numel() for point in points if point not in refused},
        ports={norm: Port(paths[bridge.ln_final], "output")} if norm in values else {},
        refused=refused,
    )
