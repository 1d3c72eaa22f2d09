"""Benchmarks, and the cases that they run on."""

from interp.bench.builtin import cases

__all__ = ["cases"]
