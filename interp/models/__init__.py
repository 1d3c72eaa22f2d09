"""Loading models, rendering prompts, and running them."""
