"""The one interface through which activations are read and changed, and its default engine."""

import copy
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol

from torch import Tensor, nn

from interp.models.loading.adapters import has_adapter_switch
from interp.models.loading.layout import Layout, Point, Port
from interp.models.loading.tracing import first_tensor

Tap = Callable[[Tensor], Tensor]
"""Takes a point's values as (batch * token, feature), and returns them or their replacement."""


class Engine(Protocol):
    @property
    def name(self) -> str: ...

    def forward(
        self, input_ids: Tensor, taps: Mapping[Point, Tap], logit_rows: Tensor | None, **inputs: Any
    ) -> Tensor | None:
        """Run `input_ids` (batch, token), and return logits (row, vocabulary) at `logit_rows`.

        Rows index the flattened batch. With `logit_rows=None` the pass may stop after its last
        tap. `inputs` are a mask and positions, as transformers takes them, and a `cache`.
        """
        ...


class Finished(Exception):
    """Ends a pass once its last tap has run."""


@dataclass(frozen=True, eq=False)
class HookEngine:
    """PyTorch hooks on an unmodified Hugging Face model, in place for one pass only."""

    network: nn.Module
    layout: Layout
    adapters: tuple[str, ...]
    name: str = "hooks"

    def forward(
        self, input_ids: Tensor, taps: Mapping[Point, Tap], logit_rows: Tensor | None, **inputs: Any
    ) -> Tensor | None:
        in_order = ordered_taps(self.layout, taps)
        by_port = {self.layout.ports[point]: tap for point, tap in in_order.items()}
        waiting = set(by_port)

        def counted(port: Port) -> Tap:
            def tap(values: Tensor) -> Tensor:
                values = by_port[port](values)
                waiting.discard(port)
                if logit_rows is None and not waiting:
                    raise Finished
                return values

            return tap

        def only_read_rows(_: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            assert logit_rows is not None
            return (args[0].flatten(0, 1)[logit_rows.to(args[0].device)][None], *args[1:])

        logits = None
        with ExitStack() as stack, suppress(Finished):
            stack.enter_context(running_as(self.network, self.adapters))
            for port in by_port:
                stack.enter_context(_hook(self.network, port, counted(port)))
            if logit_rows is not None:
                head = self.network.get_submodule(self.layout.head)
                stack.enter_context(head.register_forward_pre_hook(only_read_rows))
            inputs = network_inputs(self.network, inputs)
            logits = self.network(input_ids=input_ids, **inputs).logits[0]
        if waiting:
            raise RuntimeError(f"the hook on {min(waiting).path} never fired")
        return logits


def network_inputs(network: nn.Module, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """`inputs` with `cache` under the name that this network knows it by."""
    named = {"use_cache": "cache" in inputs, **inputs}
    if "cache" in named:
        unwrapped: Any = getattr(network, "get_base_model", lambda: network)
        named[_cache_keyword(type(unwrapped()).forward)] = named.pop("cache")
    return named


@cache
def _cache_keyword(forward: Callable[..., Any]) -> str:
    # transformers 5.23 and models with their own code use the older name. They take any keyword,
    # so the wrong one would be ignored without a word.
    return "cache" if "cache" in inspect.signature(forward).parameters else "past_key_values"


def ordered_taps(layout: Layout, taps: Mapping[Point, Tap]) -> dict[Point, Tap]:
    """The taps in the order of a pass, with `resid_mid` served by its neighbours."""
    taps = dict(taps)
    for point in [point for point in taps if point.site == "resid_mid"]:
        _tap_between_sublayers(taps, point)
    return {point: taps[point] for point in layout.widths if point in taps}


def _tap_between_sublayers(taps: dict[Point, Tap], point: Point) -> None:
    """No module carries `resid_mid` past the MLP, so a change to it is added to `attn_out`."""
    before, attention = Point("resid_pre", point.layer), Point("attn_out", point.layer)
    tap_middle, tap_before, tap_attention = taps.pop(point), taps.get(before), taps.get(attention)
    streams: list[Tensor] = []

    def keep_stream(values: Tensor) -> Tensor:
        streams.append(tap_before(values) if tap_before else values)
        return streams[-1]

    def add_change(values: Tensor) -> Tensor:
        values = tap_attention(values) if tap_attention else values
        middle = streams.pop().to(values.device) + values
        changed = tap_middle(middle)
        return values if changed is middle else values + (changed - middle)

    taps[before], taps[attention] = keep_stream, add_change


def through_tap(values: Any, tap: Tap, scale: float = 1.0, rows: int | None = None) -> Any:
    """A module's arguments or results, with the hidden states passed through `tap`.

    Give `rows`, the number of tokens in the pass, where features may lie on several axes.
    """
    old = first_tensor(values)
    assert old is not None
    flat = old.reshape(-1, old.shape[-1]) if rows is None else old.reshape(rows, -1)
    seen = flat if scale == 1 else flat * scale
    changed = tap(seen)
    if changed is seen:
        return values
    new = (changed if scale == 1 else changed / scale).reshape(old.shape)
    if isinstance(values, dict):
        replaced = copy.copy(values)  # A transformers output must keep its class.
        for key in [key for key, value in values.items() if value is old]:
            replaced[key] = new
        return replaced
    if isinstance(values, tuple | list):
        return type(values)(new if value is old else value for value in values)
    return new


def _hook(network: nn.Module, port: Port, tap: Tap) -> Any:
    # Looked up afresh, since adding an adapter replaces modules.
    module = network.get_submodule(port.path)
    if port.side == "output":
        return module.register_forward_hook(lambda _, __, out: through_tap(out, tap, port.scale))

    def before(_: nn.Module, args: Any, kwargs: Any) -> tuple[Any, Any]:
        return (through_tap(args, tap), kwargs) if args else (args, through_tap(kwargs, tap))

    return module.register_forward_pre_hook(before, with_kwargs=True)


@contextmanager
def running_as(network: nn.Module, adapters: tuple[str, ...]) -> Iterator[None]:
    """Evaluation mode with exactly these adapters, then everything back as it was.

    peft changes a base model in place, so a base and its fine-tune can be one object. Its public
    switches also change `requires_grad`, which would disturb a training run; the flags do not.
    """
    saved = []
    switches: list[tuple[str, Any]] = [("training", False), ("_disable_adapters", not adapters)]
    switches.append(("_active_adapter", list(adapters)))
    for module in every_module(network):
        state = vars(module)
        for key, value in switches if has_adapter_switch(module) else switches[:1]:
            if (before := getattr(module, key, None)) != value:
                saved.append((state, key, before))
                state[key] = value
    try:
        yield
    finally:
        for state, key, before in saved:
            state[key] = before


def every_module(network: nn.Module) -> list[nn.Module]:
    """`network.modules()`, which is too slow for each pass, with shared ones listed again."""
    found = [network]
    for module in found:
        found += [each for each in module._modules.values() if each is not None]
    return found
