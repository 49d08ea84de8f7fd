"""The speed benchmark. Times vary too much for a test, so the fast paths are held to counts of operations."""

import json

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.speed import __main__ as command
from benchmarks.speed import decoding, step, timing


def operations(*works, rounds):
    counts = []
    for work in works:
        with FlopCounterMode(display=False) as counter:
            work()
        counts.append(counter.get_total_flops())
    return counts


@pytest.mark.slow
def test_the_fast_paths_need_a_fraction_of_their_baselines_operations(tmp_path, monkeypatch):
    for part in (step, decoding):
        monkeypatch.setattr(part, "median_seconds", operations)
    monkeypatch.setattr("sys.argv", ["speed", "--batch", "1", "--device", "cpu", "--json", str(tmp_path / "it.json")])
    command.main()
    training, useful, search = json.loads((tmp_path / "it.json").read_text())["comparisons"]
    assert training["ratio"] > 4
    assert search["ratio"] > 10
    assert search["details"]["share of equal captions"] == 1
    # One photo has no padding, so all of its step is useful.
    assert useful["ratio"] == pytest.approx(1, abs=0.01)


def test_the_first_round_is_left_out_of_the_median(monkeypatch):
    clock, costs = [0], iter([90, 80, 1, 10, 2, 20, 9, 30])
    monkeypatch.setattr(timing.time, "perf_counter", lambda: clock[-1])
    monkeypatch.setattr(torch.cuda, "is_initialized", bool)
    assert timing.median_seconds(*[lambda: clock.append(clock[-1] + next(costs))] * 2, rounds=3) == [2, 20]
