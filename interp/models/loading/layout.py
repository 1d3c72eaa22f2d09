"""Finds a decoder's sites from its structure, by tracing a short forward pass.

A sublayer site is offered only where `resid_pre + attn_out + mlp_out == resid_post` held in that
pass. Any other is refused by name.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, combinations
from numbers import Integral
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from interp.errors import InputError
from interp.models.loading import families
from interp.models.loading.tracing import Visit, trace, with_mixing
from interp.models.names import SINGLE_LAYER_SITES, SITES, site_name

_SUBLAYER_SITES = ("z", "attn_out", "resid_mid", "mlp_out")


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


def find_layout(network: nn.Module, token_ids: Tensor) -> Layout:
    """Trace `network` on `token_ids` (1, token)."""
    model: Any = network
    config = model.config.get_text_config()
    visits = trace(network, token_ids)
    paths = {module: path for path, module in network.named_modules()}
    blocks = _block_paths(network, config.num_hidden_layers, visits)
    visits = with_mixing(network, token_ids, blocks, visits)
    scale = families.first_set(config, families.SUBLAYER_SCALES) or 1.0
    n_heads = families.first_set(config, ("num_attention_heads",)) or 0
    head_widths = [
        families.first_set(each, families.HEAD_WIDTH_FIELDS) or each.hidden_size // max(n_heads, 1)
        for each in families.layer_configs(config)
    ]
    head = paths[model.get_output_embeddings()]

    found: dict[Point, Port | str | None] = {
        Point("embed", 0): Port(paths[model.get_input_embeddings()], "output")
    }
    for layer, block in enumerate(blocks):
        sites = _block_sites(block, visits, scale, n_heads * head_widths[layer % len(head_widths)])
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


def _block_paths(network: nn.Module, n_layers: int, visits: dict[str, Visit]) -> list[str]:
    for path, module in network.named_modules():
        if isinstance(module, nn.ModuleList) and len(module) == n_layers:
            blocks = [f"{path}.{layer}" for layer in range(n_layers)]
            if all(b in visits and visits[b].input is not None for b in blocks):
                return blocks
    raise InputError(
        f"cannot find the {n_layers} blocks of {type(network).__name__}: "
        "only decoders with one list of blocks and one residual stream are supported"
    )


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
    block: Visit, parts: list[Visit], scale: float
) -> Iterator[tuple[Visit, Visit, Tensor]]:
    """Pairs of parts whose outputs sum to the block's update, with the stream between them."""
    assert block.input is not None
    added = [
        (part, part.output * scale)
        for part in parts
        if part.output is not None and part.output.shape == block.input.shape
    ]
    for (first, a), (second, b) in combinations(added, 2):
        middle = block.input + a
        if _same(middle + b, block.output):
            yield first, second, middle


def _block_sites(
    path: str, visits: dict[str, Visit], scale: float, heads_width: int
) -> dict[str, Port | str | None]:
    """Each site's port, or why it is refused. `resid_mid`, which has no port, is None."""
    sites: dict[str, Port | str | None] = {
        "resid_pre": Port(path, "input"),
        "resid_post": Port(path, "output"),
    }
    parts = [visit for visit in visits.values() if visit.path.startswith(f"{path}.")]
    children = [part for part in parts if part.path.rpartition(".")[0] == path]
    # Where a sublayer adds the residual itself, what it adds passes through one of its own parts.
    pairs = (_sublayer_pairs(visits[path], among, scale) for among in (children, parts))
    pair = next(chain.from_iterable(pairs), None)
    if pair is None:
        why = "no two of the block's sublayers add up to resid_post - resid_pre"
        return sites | dict.fromkeys(_SUBLAYER_SITES, why)

    attention, mlp, middle = pair
    later = parts[[part.path for part in parts].index(attention.path) + 1 :]
    if any(_same(part.input, middle) for part in later):
        sites["resid_mid"] = None
    else:
        sites["resid_mid"] = "attention and the MLP run in parallel, with no stream between them"
        if mlp.mixes_tokens:
            attention, mlp = mlp, attention
        if mlp.mixes_tokens or not attention.mixes_tokens:
            why = "the sublayers run in parallel, and it is not clear which one is attention"
            return sites | dict.fromkeys(_SUBLAYER_SITES, why)
    sites["attn_out"] = Port(attention.path, "output", scale)
    sites["mlp_out"] = Port(mlp.path, "output", scale)
    sites["z"] = _heads_port(parts, heads_width)
    return sites


def _heads_port(parts: list[Visit], width: int) -> Port | str:
    """The input of the first projection that follows attention's mixing of tokens."""
    for part in parts:
        if part.projects and part.mixes_tokens and part.input is not None:
            around = [other for other in parts if part.path.startswith(f"{other.path}.")]
            # An adapter's wrapper takes the place of the layer inside it.
            if any(other.projects for other in around):
                continue
            if part.input.shape[-1] == width and any(other.attends for other in around):
                return Port(part.path, "input")
            break
    return "the layer has no softmax attention heads with an output projection"


def _final_norm(last_block: str, head: str, visits: dict[str, Visit]) -> Port | str:
    order = list(visits)
    for path in order[order.index(last_block) + 1 : order.index(head)]:
        visit = visits[path]
        rescales = not visit.projects and not _same(visit.output, visit.input)
        if rescales and _same(visit.input, visits[last_block].output):
            return Port(path, "output")
    return "no norm follows the last block"
