"""Finds a decoder's sites by tracing one short forward pass.

A sublayer site is offered only where `resid_pre + attn_out + mlp_out == resid_post` held in that
pass. Any other is refused by name.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import combinations
from numbers import Integral
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from interp.errors import InputError
from interp.models import families
from interp.models.names import SINGLE_LAYER_SITES, SITES, site_name


class Point(NamedTuple):
    site: str
    layer: int


class Port(NamedTuple):
    """Where a site's values pass: `scale` times the input or output of the module at `path`."""

    path: str
    side: Literal["input", "output"]
    scale: float = 1.0


@dataclass(frozen=True)
class Layout:
    n_layers: int
    n_heads: int
    head: str
    """The path of the module that makes logits."""
    widths: dict[Point, int]
    """Every available point, in the order in which a pass reaches them."""
    ports: dict[Point, Port]
    """All but `resid_mid`, which is `resid_pre + attn_out`."""
    refused: dict[Point, str]

    def points(self, sites: Iterable[str], layers: Iterable[int] | None = None) -> list[Point]:
        """Check the names, and list the points site by site. Negative layers count from the end."""
        numbers = list(range(self.n_layers)) if layers is None else self.layer_numbers(layers)
        points = []
        for site in dict.fromkeys(map(site_name, sites)):
            known = dict.fromkeys([*SITES, *(point.site for point in self.widths)])
            if site not in known:
                raise InputError(f"unknown site {site!r}; the sites are: {', '.join(known)}")
            points += [Point(site, k) for k in ([0] if site in SINGLE_LAYER_SITES else numbers)]
        for point in points:
            if point not in self.widths:
                usable = [k for site, k in self.widths if site == point.site]
                raise InputError(
                    f"site {point.site} is not available at layer {point.layer} of this model: "
                    + self.refused.get(point, "the layer has no such part")
                    + (f"; it is available at layers {usable}" if usable else "")
                )
        if not points:
            raise InputError("name at least one site and one layer")
        return points

    def layer_numbers(self, layers: Iterable[int] | int) -> list[int]:
        wanted = list(layers) if isinstance(layers, Iterable) else [layers]
        for layer in wanted:
            if not isinstance(layer, Integral) or not -self.n_layers <= int(layer) < self.n_layers:
                raise InputError(
                    f"unknown layer {layer!r}; this model has layers 0 to {self.n_layers - 1}"
                )
        return sorted({int(layer) % self.n_layers for layer in wanted})


class _Visit(NamedTuple):
    """One module's first input and output in the trace, each (token, feature)."""

    path: str
    input: Tensor | None
    output: Tensor | None


def first_tensor(values: Any) -> Tensor | None:
    """The hidden states among a module's arguments or results."""
    if isinstance(values, Tensor):
        return values
    if isinstance(values, dict):
        values = [values.get("hidden_states"), *values.values()]
    if isinstance(values, tuple | list):
        return next((value for value in values if isinstance(value, Tensor)), None)
    return None


def find_layout(network: nn.Module, token_ids: Tensor) -> Layout:
    """Trace `network` on `token_ids` (1, token)."""
    model: Any = network
    config = model.config.get_text_config()
    visits = _trace(network, token_ids)
    paths = {module: path for path, module in network.named_modules()}
    blocks = _block_paths(network, config.num_hidden_layers, visits)
    scale = next((s for f in families.SUBLAYER_SCALES if (s := getattr(config, f, None))), 1.0)
    n_heads = getattr(config, "num_attention_heads", 0)
    head_width = getattr(config, "head_dim", None) or config.hidden_size // max(n_heads, 1)
    head = paths[model.get_output_embeddings()]

    found: dict[Point, Port | str | None] = {
        Point("embed", 0): Port(paths[model.get_input_embeddings()], "output")
    }
    for layer, block in enumerate(blocks):
        sites = _block_sites(block, visits, scale, n_heads * head_width)
        found |= {Point(site, layer): sites[site] for site in SITES if site in sites}
    found[Point("final_norm", 0)] = _final_norm(blocks[-1], head, visits)

    def width(point: Point) -> int:
        port = found[point] or found[Point("resid_pre", point.layer)]
        assert isinstance(port, Port)
        return getattr(visits[port.path], port.side).shape[-1]

    return Layout(
        n_layers=len(blocks),
        n_heads=n_heads,
        head=head,
        widths={point: width(point) for point in found if not isinstance(found[point], str)},
        ports={point: port for point, port in found.items() if isinstance(port, Port)},
        refused={point: why for point, why in found.items() if isinstance(why, str)},
    )


def _trace(network: nn.Module, token_ids: Tensor) -> dict[str, _Visit]:
    """Every module that ran, in the order in which they finished."""
    inputs: dict[str, Tensor | None] = {}
    visits: dict[str, _Visit] = {}

    def rows(values: Any) -> Tensor | None:
        tensor = first_tensor(values)
        if tensor is None or tensor.ndim < 2 or tensor.shape[:-1].numel() != token_ids.numel():
            return None
        return tensor.reshape(-1, tensor.shape[-1]).to("cpu", copy=True)

    def watch(path: str, module: nn.Module, stack: ExitStack) -> None:
        def before(_: nn.Module, args: Any, kwargs: Any) -> None:
            inputs[path] = rows(args or kwargs)

        def after(_: nn.Module, args: Any, output: Any) -> None:
            # A module that runs twice, such as a shared dropout, is no single place.
            visits[path] = (
                _Visit(path, None, None)
                if path in visits
                else _Visit(path, inputs[path], rows(output))
            )

        stack.enter_context(module.register_forward_pre_hook(before, with_kwargs=True))
        stack.enter_context(module.register_forward_hook(after))

    with ExitStack() as stack, torch.no_grad():
        for path, module in network.named_modules():
            watch(path, module, stack)
        network(input_ids=token_ids, use_cache=False)
    return visits


def _block_paths(network: nn.Module, n_layers: int, visits: dict[str, _Visit]) -> list[str]:
    for path, module in network.named_modules():
        if isinstance(module, nn.ModuleList) and len(module) == n_layers:
            blocks = [f"{path}.{layer}" for layer in range(n_layers)]
            if all(b in visits and visits[b].input is not None for b in blocks):
                return blocks
    raise InputError(
        f"cannot find the {n_layers} blocks of {type(network).__name__}: "
        "only decoders with one list of blocks and one residual stream are supported"
    )


def _children(parent: str, visits: dict[str, _Visit]) -> list[_Visit]:
    return [visit for path, visit in visits.items() if path.rpartition(".")[0] == parent]


def _same(a: Tensor | None, b: Tensor | None) -> bool:
    """Equal but for rounding, judged on what is typical, so a massive channel hides nothing."""
    if a is None or b is None or a.shape != b.shape:
        return False
    rounding = max(torch.finfo(t.dtype).eps for t in (a, b) if t.is_floating_point())
    a, b = a.double(), b.double()
    return bool((a - b).abs().median() <= rounding * b.abs().median()) and bool(
        (a - b).norm() <= 8 * rounding * b.norm()
    )


def _sublayer_pairs(
    block: _Visit, children: list[_Visit], scale: float
) -> Iterator[tuple[_Visit, _Visit, Tensor]]:
    """Pairs of children whose outputs sum to the block's update, with the stream between them."""
    assert block.input is not None
    added = [
        (child, child.output * scale)
        for child in children
        if child.output is not None and child.output.shape == block.input.shape
    ]
    for (first, a), (second, b) in combinations(added, 2):
        middle = block.input + a
        if _same(middle + b, block.output):
            yield first, second, middle


def _block_sites(
    path: str, visits: dict[str, _Visit], scale: float, heads_width: int
) -> dict[str, Port | str | None]:
    """Each site's port, or why it is refused. `resid_mid`, which has no port, is None."""
    sites: dict[str, Port | str | None] = {
        "resid_pre": Port(path, "input"),
        "resid_post": Port(path, "output"),
    }
    children = _children(path, visits)
    pair = next(_sublayer_pairs(visits[path], children, scale), None)
    if pair is None:
        why = "no two of the block's sublayers add up to resid_post - resid_pre"
        return sites | dict.fromkeys(("z", "attn_out", "resid_mid", "mlp_out"), why)

    attention, mlp, middle = pair
    later = children[[child.path for child in children].index(attention.path) + 1 :]
    if any(_same(child.input, middle) for child in later):
        sites["resid_mid"] = None
    else:
        sites["resid_mid"] = "attention and the MLP run in parallel, with no stream between them"
        if _is_attention(mlp.path):
            attention, mlp = mlp, attention
    sites["attn_out"] = Port(attention.path, "output", scale)
    sites["mlp_out"] = Port(mlp.path, "output", scale)
    sites["z"] = _heads_port(children, visits, heads_width)
    return sites


def _is_attention(path: str) -> bool:
    name = path.rpartition(".")[2]
    return any(word in name for word in families.ATTENTION_NAMES) and "linear" not in name


def _heads_port(children: list[_Visit], visits: dict[str, _Visit], width: int) -> Port | str:
    """The input of the projection that makes the attention module's output."""
    for attention in (child for child in children if _is_attention(child.path)):
        for part in _children(attention.path, visits):
            projects = part.input is not None and part.input.shape[-1] == width
            if projects and _same(part.output, attention.output):
                return Port(part.path, "input")
    return "the layer has no softmax attention heads with an output projection"


def _final_norm(last_block: str, head: str, visits: dict[str, _Visit]) -> Port | str:
    order = list(visits)
    for path in order[order.index(last_block) + 1 : order.index(head)]:
        if _same(visits[path].input, visits[last_block].output) and "drop" not in path:
            return Port(path, "output")
    return "no norm follows the last block"
