"""Passes inside an nnsight trace, where the output of any module is a site."""

import copy
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from interp.errors import InputError
from interp.models.engines.hooks import Tap, network_inputs, ordered_taps, running_as, through_tap
from interp.models.loading.layout import Layout, Point, Port
from interp.models.loading.tracing import first_tensor
from interp.models.names import SITES, is_single_layer, site_name

_TRIAL_SHAPE = (2, 11)
"""A batch and a length that no other axis of a model is likely to have."""


@dataclass(frozen=True)
class ModuleLayout(Layout):
    """Also has module paths. `*` stands for the layer; a path without it has only layer 0."""

    def points(self, sites: Iterable[str], layers: Iterable[int] | None = None) -> list[Point]:
        numbers = None if layers is None else self.layer_numbers(layers)
        names = list(dict.fromkeys(map(site_name, sites)))
        known = {point.site for point in self.widths}
        points = []
        for site in names:
            if site not in SITES and site not in known:
                block = self.ports[Point("resid_pre", 0)].path.rpartition(".")[0]
                raise InputError(
                    f"site {site!r} is not available: {self.refused[Point(site, 0)]}"
                    if Point(site, 0) in self.refused
                    else f"unknown site {site!r}; the sites are: {', '.join(SITES)}, and the "
                    f"paths of modules that run, such as {block}.0 or {block}.* for each layer"
                )
            points += super().points([site], [0] if is_single_layer(site) else numbers)
        return points or super().points([])


class _Step(NamedTuple):
    envoy: Any
    side: str
    scale: float
    tap: Tap


@dataclass(frozen=True, eq=False)
class NnsightEngine:
    wrapper: Any
    network: nn.Module
    layout: Layout
    adapters: tuple[str, ...]
    remote: bool | str
    name: str = "nnsight"

    @classmethod
    def over(
        cls,
        wrapper: Any,
        network: nn.Module,
        layout: Layout,
        adapters: tuple[str, ...],
        device: torch.device,
        remote: bool | str,
    ) -> "NnsightEngine":
        if remote and adapters:
            raise InputError("a remote run would leave out the adapter; run it locally")
        if remote and not hasattr(wrapper, "to_model_key"):
            raise InputError("remote= needs nnsight's TransformersModel, not a plain NNsight")
        with running_as(network, adapters):
            return cls(wrapper, network, _with_modules(layout, network, device), adapters, remote)

    def forward(
        self, input_ids: Tensor, taps: Mapping[Point, Tap], logit_rows: Tensor | None, **inputs: Any
    ) -> Tensor | None:
        steps, tapped = [], []
        for point, tap in ordered_taps(self.layout, taps).items():
            port = self.layout.ports[point]
            steps.append(_Step(self._envoy(port.path), port.side, port.scale, tap))
            tapped.append(port.path)
        inputs = network_inputs(self.network, inputs)
        # A tap on the head needs every row of it.
        early = not any(f"{path}.".startswith(f"{self.layout.head}.") for path in tapped)
        with running_as(self.network, self.adapters):
            if self.remote:
                return self._remote_pass(input_ids, steps, logit_rows, inputs)
            return self._local_pass(input_ids, steps, logit_rows, early, inputs)

    def _envoy(self, path: str) -> Any:
        # By module, since nnsight lets users rename paths.
        return self.wrapper.interleaver.envoys[id(self.network.get_submodule(path))]

    def _local_pass(
        self, ids: Tensor, steps: list[_Step], rows: Tensor | None, early: bool, inputs: Any
    ) -> Tensor | None:
        head, logits = self._envoy(self.layout.head), []
        with self.wrapper.trace(input_ids=ids, **inputs) as tracer:
            for envoy, side, scale, tap in steps:
                old = getattr(envoy, side)
                if (new := through_tap(old, tap, scale, ids.numel())) is not old:
                    setattr(envoy, side, new)
            if rows is None:
                tracer.stop()
            elif early:
                head.input = head.input.flatten(0, 1)[rows.to(head.input.device)][None]
                logits.append(tracer.result.logits[0])
            else:
                logits.append(tracer.result.logits.flatten(0, 1)[rows])
        return None if rows is None else logits[0]

    def _remote_pass(
        self, ids: Tensor, steps: list[_Step], rows: Tensor | None, inputs: Any
    ) -> Tensor | None:
        """Only tensors travel: taps run here, and each one that changes a value costs a trace."""
        if torch.is_grad_enabled():
            raise InputError("gradients do not come back from a remote run; run it locally")
        places = [(step.envoy, step.side) for step in steps]
        changed: dict[int, Tensor] = {}
        done = 0
        while True:
            fetched = _fetch(self.wrapper, self.remote, ids, inputs, places, changed, done, rows)
            for place in range(done, len(steps)):
                step, old, done = steps[place], fetched[place], place + 1
                if (new := through_tap(old, step.tap, step.scale, ids.numel())) is not old:
                    changed[place] = new
                    break
            else:
                return fetched.get("logits")


def _fetch(
    wrapper: Any,
    remote: bool | str,
    ids: Tensor,
    inputs: dict[str, Any],
    places: list[tuple[Any, str]],
    changed: dict[int, Tensor],
    done: int,
    rows: Tensor | None,
) -> dict[Any, Tensor]:
    """The values at `places[done:]`, after the changes. The block uses no code of this package."""
    import nnsight

    with wrapper.trace(input_ids=ids, remote=remote, **inputs) as tracer:
        fetched = nnsight.save({})
        for place, (envoy, side) in enumerate(places):
            value = getattr(envoy, side)
            hidden = value if isinstance(value, torch.Tensor) else value[0]
            if place in changed:
                new = changed[place].to(hidden)
                if isinstance(value, dict):
                    value[next(iter(value))] = new
                else:
                    setattr(envoy, side, new if hidden is value else (new, *value[1:]))
            elif place >= done:
                fetched[place] = hidden.detach().to("cpu", copy=True)
        if rows is not None:
            fetched["logits"] = tracer.result.logits.flatten(0, 1)[rows].detach().cpu()
    return fetched


def wrap(network: Any, tokenizer: Any, remote: bool | str) -> Any:
    """Changes `network` in place."""
    import nnsight

    if not remote:
        return nnsight.NNsight(network)
    if tokenizer is None:
        raise InputError("remote= needs a tokenizer")
    return nnsight.TransformersModel(
        network, task="text-generation", tokenizer=copy.deepcopy(tokenizer), device=network.device
    )


def _with_modules(layout: Layout, network: nn.Module, device: torch.device) -> ModuleLayout:
    """Add each module that gives one vector a token. nnsight needs all points in running order."""
    order: dict[tuple[str, str], int] = {}
    outputs: dict[str, list[int | None]] = {}
    ids = torch.zeros(_TRIAL_SHAPE, dtype=torch.long, device=device)

    def watch(path: str, module: nn.Module, stack: ExitStack) -> None:
        def before(*_: Any) -> None:
            order.setdefault((path, "input"), len(order))

        def after(_: nn.Module, args: Any, output: Any) -> None:
            order.setdefault((path, "output"), len(order))
            outputs.setdefault(path, []).append(_width(first_tensor(output), ids))

        stack.enter_context(module.register_forward_pre_hook(before))
        stack.enter_context(module.register_forward_hook(after))

    with ExitStack() as stack, torch.no_grad():
        for path, module in list(network.named_modules())[1:]:
            watch(path, module, stack)
        network(input_ids=ids, use_cache=False)

    widths, ports, refused = dict(layout.widths), dict(layout.ports), dict(layout.refused)
    blocks = ports[Point("resid_pre", 0)].path.rpartition(".")[0] + "."
    for path, (width, *again) in outputs.items():
        points = [Point(path, 0)]
        if path.startswith(blocks):
            layer, dot, rest = path.removeprefix(blocks).partition(".")
            points.append(Point(f"{blocks}*{dot}{rest}", int(layer)))
        for point in points:
            if again:
                refused[point] = "the module runs more than once in a pass"
            elif width is None:
                refused[point] = "the module's output is not one vector for each token"
            else:
                widths[point], ports[point] = width, Port(path, "output")

    def moment(point: Point) -> int:
        port = ports[Point("attn_out", point.layer) if point.site == "resid_mid" else point]
        return order[port.path, port.side]

    settings = {field.name: getattr(layout, field.name) for field in fields(layout)}
    in_order = {point: widths[point] for point in sorted(widths, key=moment)}
    settings.update(widths=in_order, ports=ports, refused=refused)
    return ModuleLayout(**settings)


def _width(values: Tensor | None, ids: Tensor) -> int | None:
    if values is None or not values.is_floating_point():
        return None
    by_token = values.shape[:2] == ids.shape or values.shape[:1] == (ids.numel(),)
    return values.numel() // ids.numel() if by_token else None
