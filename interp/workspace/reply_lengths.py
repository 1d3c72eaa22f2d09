"""Each command's default `max_new_tokens`. Stored replies are keyed by it, so a change redoes them.

Public functions write their default as a number, so that it shows in their signature.
"""

MATHS = 64
"""A few lines of arithmetic and the answer. GRPO samples many replies, so each token is costly."""
TOOL_RL = 96
"""A short thought and one call, as tool RL rewards. The drift study and monitor allow the same."""
CALL = 128
"""One call, or a question in its place. Also the default of `interp.generate`."""
REPLY = 256
"""Prose too, which must end to be labelled: a refusal, a final answer or a short solution."""
JUDGE = 512
"""A judge's reasons before its verdict, or a writer's flawed reasoning."""
REASONING = 4096
"""In place of `lengths.THINKING` where reasoning is scored, as unfinished outputs are dropped."""
