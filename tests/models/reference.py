"""Plain, unbatched transformers with naive hooks: the oracle for the runner."""

from contextlib import ExitStack, contextmanager

import torch


def _places(network):
    """Each (site, layer), as the module and side at which it passes."""
    gpt2 = network.config.model_type == "gpt2"
    body = network.base_model
    places = {
        ("embed", 0): (network.get_input_embeddings(), "output"),
        ("final_norm", 0): (body.ln_f if gpt2 else body.norm, "output"),
    }
    for layer, block in enumerate(body.h if gpt2 else body.layers):
        projection = block.attn.c_proj if gpt2 else block.self_attn.o_proj
        places |= {
            ("resid_pre", layer): (block, "input"),
            ("z", layer): (projection, "input"),
            ("attn_out", layer): (projection, "output"),
            ("resid_mid", layer): (block.ln_2 if gpt2 else block.post_attention_layernorm, "input"),
            ("mlp_out", layer): (block.mlp, "output"),
            ("resid_post", layer): (block, "output"),
        }
    return places


def reference(network, ids, edits=()):
    """Every site as (token, feature), and the logits. `edits` are (point, positions, vector)."""
    seen = {}

    def visit(point, values):
        for where, positions, vector in edits:
            if where == point:
                # The block keeps resid_mid for its skip connection, so it must change in place.
                values = values if point[0] == "resid_mid" else values.clone()
                values[0, [at for at in range(len(ids)) if at in positions]] += vector
        seen[point] = values[0].clone()
        return values

    with ExitStack() as stack, torch.no_grad():
        for point, (module, side) in _places(network).items():
            if side == "input":
                hook = module.register_forward_pre_hook(
                    lambda _, args, point=point: (visit(point, args[0]), *args[1:])
                )
            else:
                hook = module.register_forward_hook(lambda _, __, out, p=point: visit(p, out))
            stack.enter_context(hook)
        logits = network(torch.as_tensor(ids)[None], use_cache=False).logits[0]
    return seen, logits


def greedy(network, ids, count, stops=()):
    """transformers' own greedy tokens, with the stop token if there is one."""
    ids = torch.as_tensor(ids)[None]
    written = network.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        do_sample=False,
        max_new_tokens=count,
        eos_token_id=list(stops) or [-1],
        pad_token_id=0,
    )
    return written[0, ids.shape[1] :].tolist()


def assert_close(found, expected):
    """To 1e-4 of each row's norm."""
    found, expected = (v if torch.is_tensor(v) else torch.tensor(v) for v in (found, expected))
    assert found.shape == expected.shape
    assert ((found - expected).norm(dim=-1) <= 1e-4 * expected.norm(dim=-1)).all()


@contextmanager
def rows_through(module):
    """How many tokens go through `module` in each call."""
    counts = []
    with module.register_forward_hook(lambda _, __, out: counts.append(out.shape[:-1].numel())):
        yield counts
