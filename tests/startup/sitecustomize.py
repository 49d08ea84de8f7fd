"""Runs at the start of each process that a test starts. Collecting garbage is a fifth of the time of torch's import."""

import gc

gc.set_threshold(500_000)
