"""Interventions with a plain hook and one full pass each: the oracle for patching."""

import torch

SOURCE = [5, 9, 33, 71, 12, 40, 41, 42]
TARGET = [5, 9, 60, 18, 12, 40, 41, 42]


def logprob(network, prompt, answer):
    logits = network(torch.tensor([[*prompt, *answer]])).logits[0].log_softmax(-1)
    return sum(logits[len(prompt) - 1 + at, token].item() for at, token in enumerate(answer))


@torch.no_grad()
def metric(network, prompt, pair):
    ours, theirs = (logprob(network, prompt, a) for a in (pair.source_answer, pair.target_answer))
    return ours - theirs


def hooked(module, function, of_input=False):
    """`function` sees, and may change in place, the (token, feature) values."""

    def call(values):
        function((values[0] if isinstance(values, tuple) else values)[0])

    if of_input:
        return module.register_forward_pre_hook(lambda _, args: call(args))
    return module.register_forward_hook(lambda _, __, output: call(output))


@torch.no_grad()
def activations(network, module, prompt, of_input=False):
    seen = []
    with hooked(module, lambda hidden: seen.append(hidden.clone()), of_input):
        network(torch.tensor([prompt]))
    return seen[0]


def with_values(network, module, pair, positions, values, features=slice(None), of_input=False):
    """The target's metric with `values` at `positions`."""

    def put(hidden):
        hidden[positions, features] = values

    with hooked(module, put, of_input):
        return metric(network, pair.target, pair)


def naive(network, module, pair, position, features=slice(None), of_input=False):
    values = activations(network, module, pair.source, of_input)[position, features]
    at = len(pair.target) + position
    return with_values(network, module, pair, at, values, features, of_input)


def block(network, layer):
    base = network.base_model
    return (base.h if hasattr(base, "h") else base.layers)[layer]
