"""The Latent Critic: a LoRA on the frozen agent that says whether a call's values were given."""

from interp.guard.critic.checking import Critic
from interp.guard.critic.verdicts import Verdict

__all__ = ["Critic", "Verdict"]
