"""Multi-step scenarios: a simulated environment, and an evaluator that needs no model."""

from interp.bench.agents.building import cases
from interp.bench.agents.case import Case
from interp.bench.agents.environment import Environment, declared_guards, episode
from interp.bench.agents.evaluation import Evaluation, evaluate
from interp.bench.agents.frameworks import run_in
from interp.bench.agents.metrics import compare, summarise
from interp.bench.agents.scoring import labelled_steps, score
from interp.bench.agents.scripted import gold_run, scripted_agent

__all__ = [
    "Case",
    "Environment",
    "Evaluation",
    "cases",
    "compare",
    "declared_guards",
    "episode",
    "evaluate",
    "gold_run",
    "labelled_steps",
    "run_in",
    "score",
    "scripted_agent",
    "summarise",
]
