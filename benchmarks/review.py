"""Measures what ten verdicts teach: those from the top of the queue, against random ones.

    python -m benchmarks.review CATS [--cache FOLDER]

CATS has a folder of photos for each cat. Two cats are taught at a time, by their first three photos. The library is
every cat's other photos. An error is a missed name or a wrong one, in the photos that got no verdict in any trial.
"""

import argparse
import hashlib
import random
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from benchmarks.names import things as sets
from benchmarks.names.cache import cached_networks
from benchmarks.names.trials import Trial, Trials
from nocrek.common.storage import Location
from nocrek.library.record import Record
from nocrek.library.review import Review
from nocrek.library.table import write_table
from nocrek.vision.photo import Box

VERDICTS = 10

Question = tuple[Path, str, Box | None]


def queue_of(trials: Sequence[Trial], names: Sequence[str], table: Path) -> list[Question]:
    records = []
    for trial in trials:
        file = trial.picture.files[0]
        record = Record(str(file), path=str(file), sha256=hashlib.sha256(file.read_bytes()).hexdigest())
        records.append(record.with_result(trial.caption))
    write_table(Location.parse(table), records)
    calls = Review(table).close_calls(VERDICTS, {name: {} for name in names})["calls"]
    return [(Path(call["photo"]["path"]), call["name"], call["box"]) for call in calls]


def errors(trials: Sequence[Trial], names: Sequence[str], judged: set[Path]) -> Counter[str]:
    counts = Counter[str]()
    for trial in (trial for trial in trials if trial.picture.files[0] not in judged):
        truth = {thing.name for thing in trial.picture.shown} & set(names)
        counts.update(missed=len(truth - trial.said), wrong=len(trial.said - truth), photos=1, taught=len(truth))
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cats", type=Path)
    parser.add_argument("--cache", type=Path, help="keeps the networks' outputs between runs")
    options = parser.parse_args()
    cats, totals = sets.cats(options.cats), {arm: Counter[str]() for arm in ("none", "queue", "random")}
    owner = {file: cat.name for cat in cats for file in cat.photos}
    with tempfile.TemporaryDirectory() as scratch, cached_networks((options.cache or Path(scratch)) / "outputs"):
        trials = Trials(None, Path(scratch, "store"), None, None)
        for seed, pair in enumerate(zip(cats[::2], [*cats, cats[0]][1::2], strict=True)):
            trials.teach(pair)
            names, results = [cat.name for cat in pair], {"none": trials.photos_of(cats)}
            draw = random.Random(seed)
            asked: dict[str, list[Question]] = {
                "queue": queue_of(results["none"], names, Path(scratch, "table.parquet")),
                "random": [(file, draw.choice(names), None) for file in draw.sample(sorted(owner), VERDICTS)],
            }
            for arm, questions in asked.items():
                trials.teach(pair)
                for file, name, box in questions:
                    trials.store.correct(file, name, shows=owner[file] == name, box=box)
                results[arm] = trials.photos_of(cats)
            judged = {file for questions in asked.values() for file, _, _ in questions}
            counts = {arm: errors(results[arm], names, judged) for arm in totals}
            print(names, {arm: (found["missed"], found["wrong"]) for arm, found in counts.items()}, flush=True)
            for arm in totals:
                totals[arm].update(counts[arm])
    print("| Verdicts | Missed | Wrong | Photos of the taught cats | All photos |\n|---|---|---|---|---|")
    for arm, total in totals.items():
        print(f"| {arm} | {total['missed']} | {total['wrong']} | {total['taught']} | {total['photos']} |")


if __name__ == "__main__":
    main()
