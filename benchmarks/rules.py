"""Turns each of the starter's penalties and rules off in turn: the table "What each rule gains" in docs/results.md."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import torch

from benchmarks.quality import backed_colours, repeats
from benchmarks.tables import table
from nocrek.captioning.pipeline import Pipeline
from nocrek.common.storage import Location
from nocrek.data.example import Example
from nocrek.data.shards import Split
from nocrek.evaluation.scores import score_captions
from nocrek.evaluation.splits import caption_examples, truths_of
from nocrek.knowledge.entry_table import EntryTable
from nocrek.models.bundle import Model

OFF: dict[str, Any] = {
    "retrieval.rarity_penalty": 0,
    "retrieval.compound_penalty": 0,
    "retrieval.generality_penalty": 0,
    "retrieval.crowding_penalty": 0,
    "decoding.length_penalty": 0,
    "decoding.repeat_penalty": 0,
    "decoding.doubt_penalty": 0,
    "decoding.detail_penalty": 0,
    "decoding.support_bonus": 0,
    "decoding.least_place_support": 0,
    "decoding.guards": False,
}
"""The value that turns each setting off."""


def measure(
    model: Model, store: EntryTable | None, examples: list[Example], changes: dict[str, Any]
) -> Sequence[float]:
    settings = model.settings
    for key, value in changes.items():
        part, name = key.split(".")
        settings = replace(settings, **{part: replace(getattr(settings, part), **{name: value})})
    pipeline = Pipeline(replace(model, settings=settings), store, torch.device("cpu"), frozen=True)
    captions = caption_examples(pipeline, examples)
    results = {example.id: caption.caption for example, caption in zip(examples, captions, strict=True)}
    truths = truths_of(examples)
    scores = score_captions(truths, results, settings.held_out, use_java=False)
    backed = [flag for key, text in results.items() for flag in backed_colours(text, truths[key].captions)]
    words = fmean(len(text.split()) for text in results.values())
    return [
        scores["CIDEr"],
        scores["F1"],
        scores["CHAIRs"],
        100 * fmean(backed),
        100 * fmean(map(repeats, captions)),
        words,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="shards of coco-mini, with boxes")
    parser.add_argument("--knowledge", help="a store, in place of the default vocabulary")
    options = parser.parse_args()
    store = EntryTable(options.knowledge) if options.knowledge else None
    examples = list(Split.open(Location.parse(options.data), "val").examples())
    variants: dict[str, dict[str, Any]] = {"nothing": {}}
    variants |= {key: {key: value} for key, value in OFF.items()}
    rows = [[label, *measure(Model.load(), store, examples, changes)] for label, changes in variants.items()]
    table(["Turned off", "CIDEr", "F1", "CHAIRs", "Colours backed", "Repeats", "Words"], rows)


if __name__ == "__main__":
    main()
