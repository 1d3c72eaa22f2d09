"""Adapters, made to look like the plain layers whose weights TransformerLens reads.

It takes `W_O` and the rest from a layer's `weight`, which in peft's wrapper is the base model's,
and it tells how that is laid out from the layer's class.
"""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from interp.models.loading.adapters import has_adapter_switch

_PLAIN = (nn.Linear, Conv1D, nn.Embedding)


class _Adapted(nn.Module):
    """Runs the adapter apart, since a merge would round it away in half precision.

    `weight` and `bias` are the merged ones, and take memory only once they are read.
    """

    def __init__(self, layer: Any, adapters: list[str]) -> None:
        nn.Module.__init__(self)
        base = layer.get_base_layer()
        vars(self).update({k: v for k, v in vars(base).items() if k[0] != "_" and k != "forward"})
        self.layer, self.adapters = layer, adapters
        self.merged = [name for name, _ in base.named_parameters(recurse=False)]
        if "bias" not in self.merged:
            self.bias = None

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        return self.layer(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("merged", ()):
            return super().__getattr__(name)
        layer = copy.deepcopy(self.layer)
        with torch.no_grad():
            layer.merge(adapter_names=self.adapters)
        vars(self).update({each: getattr(layer.get_base_layer(), each) for each in self.merged})
        return vars(self)[name]


_ADAPTED = {kind: type(f"Adapted{kind.__name__}", (_Adapted, kind), {}) for kind in _PLAIN}


def show_adapters(network: nn.Module, adapters: tuple[str, ...]) -> nn.Module:
    """Change `network` in place, to run just these adapters and show them in its weights."""
    for module in network.modules():
        if has_adapter_switch(module):
            vars(module).update(_disable_adapters=not adapters, _active_adapter=list(adapters))
    _replace_wrappers(network, adapters)
    return network


def hidden_weights(module: nn.Module) -> bool:
    """Whether any of peft's wrappers is left, so that TransformerLens would misread a weight."""
    if isinstance(module, _Adapted):
        return False
    return has_adapter_switch(module) or any(map(hidden_weights, module.children()))


def _replace_wrappers(parent: nn.Module, adapters: tuple[str, ...]) -> None:
    for name, child in list(parent.named_children()):
        if has_adapter_switch(child):
            setattr(parent, name, _plain(child, adapters))
        else:
            _replace_wrappers(child, adapters)


def _plain(wrapper: Any, adapters: tuple[str, ...]) -> nn.Module:
    """The wrapper itself, if no plain layer can stand for it."""
    names = {part for path, _ in wrapper.named_parameters() for part in path.split(".")}
    own = [name for name in adapters if name in names]
    if "modules_to_save" in wrapper._modules:
        return wrapper.modules_to_save[own[0]] if own else wrapper.original_module
    if "base_layer" not in wrapper._modules:
        return wrapper
    base = wrapper.get_base_layer()
    if not own:
        return base
    kind = next((kind for kind in _PLAIN if isinstance(base, kind)), None)
    return _ADAPTED[kind](wrapper, own) if kind else wrapper
