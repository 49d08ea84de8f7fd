"""Measurements behind the figures in docs/. Run them in the checkout, as in `python -m benchmarks.speed`."""
