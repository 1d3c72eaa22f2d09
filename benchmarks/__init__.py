"""Speed beside other tools. Run one as `python -m benchmarks.capture`."""
