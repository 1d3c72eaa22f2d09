"""Time capture of the last token's resid_post at every layer, in float32 on the CPU."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoModel

import interp
from benchmarks import harness, workloads
from benchmarks.workloads import Prompts

GOALS = {"shared": 4.0, "unshared": 0.95}

# Takes (row, token) ids and the index of each row's last token; gives a (row, feature) a layer.
Reader = Callable[[Tensor, tuple[Tensor, Tensor]], list[Tensor]]


def transformers_reader(name: str) -> Reader:
    """Hooks on the model without its head, so no logits are computed."""
    network = AutoModel.from_pretrained(name, dtype=torch.float32).eval()
    blocks = network.get_submodule(_blocks_path(network))

    def read(ids: Tensor, last: tuple[Tensor, Tensor]) -> list[Tensor]:
        kept: list[Tensor] = []

        def keep(module: nn.Module, inputs: Any, output: Any) -> None:
            kept.append(_hidden(output)[last])

        with ExitStack() as hooks:
            for block in blocks:
                hooks.enter_context(block.register_forward_hook(keep))
            network(ids, use_cache=False)
        return kept

    return read


def nnsight_reader(name: str) -> Reader:
    """A trace that stops after the last block."""
    from nnsight import TransformersModel, save

    model = TransformersModel(
        name, task="text-generation", dtype=torch.float32, device="cpu", dispatch=True
    )
    blocks = model.get(_blocks_path(model._module))

    def read(ids: Tensor, last: tuple[Tensor, Tensor]) -> list[Tensor]:
        with model.trace(input_ids=ids, use_cache=False) as tracer:
            kept = save([_hidden(block.output)[last] for block in blocks])
            tracer.stop()
        return kept

    return read


def lens_reader(name: str) -> Reader:
    """Hooks in place of a cache of whole tensors, and a stop before the logits."""
    from transformer_lens.model_bridge import TransformerBridge

    bridge = TransformerBridge.boot_transformers(name, device="cpu", dtype=torch.float32).eval()
    layers = bridge.cfg.n_layers

    def read(ids: Tensor, last: tuple[Tensor, Tensor]) -> list[Tensor]:
        kept: list[Tensor] = []

        def keep(hidden: Tensor, hook: Any) -> None:
            kept.append(hidden[last])

        hooks = [(f"blocks.{layer}.hook_out", keep) for layer in range(layers)]
        with suppress(_Finished):
            bridge.run_with_hooks(
                ids, fwd_hooks=[*hooks, ("unembed.hook_in", _finish)], use_cache=False
            )
        return kept

    return read


class _Finished(Exception):
    """Ends a pass that has nothing left to read."""


def _finish(hidden: Tensor, hook: Any) -> None:
    raise _Finished


def _blocks_path(network: Any) -> str:
    return next(
        path
        for path, module in network.named_modules()
        if isinstance(module, nn.ModuleList) and len(module) == network.config.num_hidden_layers
    )


def _hidden(output: Any) -> Tensor:
    return output[0] if isinstance(output, tuple) else output


@torch.no_grad()
def in_batches(read: Reader, prompts: Prompts, batch_size: int) -> np.ndarray:
    """A (prompt, layer, feature) array, from batches of prompts of like length.

    No real token attends to padding on its right, so no mask is needed, and attention can take
    its fastest, causal path.
    """
    lengths = torch.tensor([len(ids) for ids in prompts])
    order, parts = lengths.argsort(), []
    for batch in order.split(batch_size):
        ids = nn.utils.rnn.pad_sequence([torch.tensor(prompts[i]) for i in batch], batch_first=True)
        parts.append(torch.stack(read(ids, (torch.arange(len(batch)), lengths[batch] - 1)), dim=1))
    return torch.cat(parts)[order.argsort()].numpy()


def with_interp(model: Any, prompts: Prompts) -> np.ndarray:
    """Includes writing the store and reading it back."""
    return interp.capture(model, prompts, at="last").array()


def main() -> None:
    parser = harness.arguments("capture", __doc__)
    add = partial(parser.add_argument, type=harness.positive)
    add("--prompts", default=32, help="prompts that share their tools")
    add("--unshared-prompts", default=16, help="prompts that share nothing")
    add("--length", default=280, help="tokens a prompt, as near as whole tools allow")
    add("--batch-size", default=8, help="prompts in one pass of a peer")
    options = parser.parse_args()

    try:
        model = interp.load(options.model, device="cpu", dtype="float32")
        tool_prompts = partial(workloads.shared, model, length=options.length)
        prompt_sets = {
            "shared": tool_prompts(options.prompts),
            "unshared": workloads.unshared(tool_prompts(options.unshared_prompts)),
        }
    except interp.InputError as error:
        parser.error(str(error))
    # Each has its own copy of the model, since the peers change the one they are given.
    readers = {
        "transformers": transformers_reader(options.model),
        "nnsight": nnsight_reader(options.model),
        "TransformerLens": lens_reader(options.model),
    }

    results = {}
    for title, prompts in prompt_sets.items():
        facts = workloads.describe(prompts)
        print(
            f"\n{title}: {facts['prompts']} prompts of {facts['mean_length']:.0f} tokens on "
            f"average, {facts['distinct_share']:.1%} of them on a distinct prefix",
            flush=True,
        )
        contenders = {
            name: partial(in_batches, read, prompts, options.batch_size)
            for name, read in readers.items()
        }
        contenders |= harness.ours(partial(with_interp, model, prompts))
        timings = harness.compare(title, contenders, repeats=options.repeats, goal=GOALS[title])
        results[title] = facts | timings
    harness.save(options, ["transformers", "nnsight", "transformer-lens"], {"workloads": results})


if __name__ == "__main__":
    main()
