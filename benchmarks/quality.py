"""Measures the starter's captions and retrieval for docs/results.md, and prints them as Markdown tables."""

import argparse
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor

from benchmarks.tables import table
from nocrek import Caption, KnowledgeStore
from nocrek.captioning.pipeline import Pipeline
from nocrek.common.storage import Location
from nocrek.data.example import Example
from nocrek.data.held_out import LeakFilter
from nocrek.data.shards import Split
from nocrek.evaluation.f1 import mentions
from nocrek.evaluation.scores import score_captions
from nocrek.evaluation.splits import caption_split
from nocrek.knowledge.entry_table import EntryTable
from nocrek.knowledge.exchange import files
from nocrek.language.grammar import ends_badly
from nocrek.language.words import find_phrases, holds, number_forms, split_words
from nocrek.models.retrieval import score_entries
from nocrek.vocabulary.building import build_segment
from nocrek.vocabulary.sync import embed_store

_MIN_POSITIVES = 5
_SCORES = ("CIDEr", "CIDEr_known", "CIDEr_novel", "BLEU-4", "METEOR", "ROUGE-L", "F1", "CHAIRs")
_COLOURS = {"black", "blue", "brown", "gray", "green", "orange", "pink", "purple", "red", "white", "yellow"}


def average_precision(scores: Tensor, positive: Sequence[bool]) -> float:
    hits = torch.tensor(positive)[scores.argsort(descending=True)].float()
    return 100 * float((hits.cumsum(0) / torch.arange(1, len(hits) + 1) * hits).sum() / hits.sum())


def repeats(caption: Caption) -> bool:
    words = split_words(caption.caption)
    triples = [words[start : start + 3] for start in range(len(words) - 2)]
    mentions = (list(find_phrases(words, number_forms(item.name), len(words))) for item in caption.retrieved)
    return len(set(triples)) < len(triples) or any(len(own) > 1 for own in mentions)


def backed_colours(caption: str, references: Iterable[str]) -> list[bool]:
    """For each colour word of the caption, whether a reference has it too."""

    def colours(text: str) -> list[str]:
        return [
            word for word in split_words(text.lower().replace("grey", "gray").replace("-", " ")) if word in _COLOURS
        ]

    known = {word for text in references for word in colours(text)}
    return [word in known for word in colours(caption)]


class Benchmark:
    """All experiments edit one real store, under one running pipeline."""

    def __init__(self, model: str | None, split: Split, store: KnowledgeStore, vocabulary: Path) -> None:
        self.split, self.store, self.vocabulary = split, store, vocabulary
        self.pipeline = Pipeline.open(model, store.uri, "cpu")
        self.examples: list[Example] = list(split.examples())
        self.regions = torch.stack([example.regions for example in self.examples])

    def reset(self) -> None:
        self.store.remove(*(item.name for item in self.store.entries()))
        self.store.import_file(self.vocabulary)

    def captions(self) -> None:
        rows = []

        def measure(label: str, force: bool = True) -> dict[str, float]:
            scores = score_captions(*caption_split(self.pipeline, self.split, force), self.split.manifest.held_out)
            rows.append([label, len(self.store.entries()), *(scores.get(name, "") for name in _SCORES)])
            return dict(scores["F1_by_word"])

        self.reset()
        leak_filter, lexicon = LeakFilter(self.split.manifest.held_out), self.pipeline.model.lexicon
        self.store.remove(*(item.name for item in self.store.entries() if leak_filter.leaks(item.name)))
        measure("without the entries that hold a held-out word")
        self.store.import_file(self.vocabulary)
        by_word = measure("all entries (default)")
        measure("all entries, `--no-force`", force=False)
        self.store.remove(*(item.name for item in self.store.entries() if not any(map(lexicon.knows, item.forms))))
        measure("only entries seen in training, `--no-force`", force=False)
        table(["Knowledge", "Entries", *_SCORES], rows)
        table(["F1", *by_word], [["all entries", *by_word.values()]])

    def truth(self, splits: dict[str, Split]) -> None:
        self.reset()
        rows = []
        for label, split in splits.items():
            truths, results = caption_split(self.pipeline, split)
            scores = score_captions(truths, results, {}, brief=True)
            backed = [flag for key, text in results.items() for flag in backed_colours(text, truths[key].captions)]
            rows.append([label, scores["CIDEr"], 100 * len(backed) / len(results), 100 * fmean(backed or [0])])
        table(["Photos", "CIDEr", "Colour words in 100 captions", "Backed by a reference, %"], rows)

    def manners(self) -> None:
        self.reset()
        model, rows = self.pipeline.model, []
        embedded, shipped = embed_store(EntryTable(self.store.uri), self.pipeline.encoder), model.settings.decoding
        for label, config in (("as shipped", shipped), ("off", replace(shipped, guards=False, repeat_penalty=0))):
            variant = replace(model, settings=replace(model.settings, decoding=config))
            captions = Pipeline(variant, embedded, torch.device("cpu")).caption_regions(self.regions)
            endings = 100 * fmean(ends_badly(caption.caption) for caption in captions)
            rows.append([label, endings, 100 * fmean(map(repeats, captions))])
        table(["Guards", "End on a function word, %", "Repeat three words or an entry, %"], rows)

    @torch.no_grad()
    def retrieval(self) -> None:
        """Mean average precision of an entry's score for its being named in a photo's references."""
        self.reset()
        model, regions = self.pipeline.model, self.regions.float()
        embedded = embed_store(EntryTable(self.store.uri), self.pipeline.encoder)
        words = [[split_words(caption) for caption in example.captions] for example in self.examples]
        seen = {}
        for row, item in enumerate(embedded.entries):
            forms = set(item.forms)
            if any(map(model.lexicon.knows, forms)):
                positive = [any(holds(caption, forms) for caption in captions) for captions in words]
                if sum(positive) >= _MIN_POSITIVES:
                    seen[row] = positive
        # Each held-out class is represented by the shortest name that ends in it.
        held_out = {}
        for word, spellings in self.split.manifest.held_out.items():
            named = [(len(e.name), row) for row, e in enumerate(embedded.entries) if e.forms[0][-1] == word]
            held_out[min(named)[1]] = [mentions(example.captions, spellings) for example in self.examples]

        features, shipped, rows = model.network.region_features(regions), model.settings.retrieval, []
        keys = build_segment(embedded, model, torch.device("cpu")).keys
        for label, config in {
            "frozen": replace(shipped, learned_weight=0, learned_weight_new=0),
            "learned (default)": shipped,
            "learned, at full weight for new words too": replace(shipped, learned_weight_new=shipped.learned_weight),
        }.items():
            scores = score_entries(regions, features, model.network.no_object, keys, model.calibration, config)
            means = [fmean(average_precision(scores[:, r], y) for r, y in own.items()) for own in (seen, held_out)]
            rows.append([label, *means])
        table(["Retrieval", f"{len(seen)} seen words", f"{len(held_out)} held-out words"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="coco-mini, prepared with --held-out coco")
    parser.add_argument("--flickr", help="Flickr8k, prepared with a split of the same name")
    parser.add_argument("--split", default="val")
    parser.add_argument("--model")
    parser.add_argument("--vocabulary", type=Path, default=Path(files.__file__).with_name("default_vocabulary.csv"))
    parser.add_argument("--cache", type=Path, help="keeps the keys between runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        cache = options.cache or Path(scratch)
        folder = cache / "store"
        store = KnowledgeStore(folder) if folder.exists() else KnowledgeStore.create(folder, empty=True)
        split = Split.open(Location.parse(options.data), options.split)
        benchmark = Benchmark(options.model, split, store, options.vocabulary)
        benchmark.captions()
        others = {"Flickr8k": Split.open(Location.parse(options.flickr), options.split)} if options.flickr else {}
        benchmark.truth({"coco-mini": split} | others)
        benchmark.manners()
        benchmark.retrieval()


if __name__ == "__main__":
    main()
