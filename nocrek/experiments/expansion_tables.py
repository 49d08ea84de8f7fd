"""The tables of Online Vocabulary Expansion (Tanaka and Harada, 2020)."""

from collections.abc import Iterator
from statistics import fmean, stdev
from typing import Any

import torch

from nocrek.data.boxes import drawn_features
from nocrek.data.shards import Split
from nocrek.errors import NocrekError
from nocrek.experiments.bench import Bench, Scores, markdown, overall
from nocrek.knowledge.entry import Entry
from nocrek.models.bundle import Model
from nocrek.vocabulary.embedding import EmbeddedEntries

_ALL = 1000
_COUNTS = (1, 5, 10, 50)


class _Expansion:
    """One vis2w model, with novel classes from the boxes of another split, or else from the store."""

    def __init__(self, bench: Bench, model: Model) -> None:
        self._bench, self._model = bench, model
        self.plain = bench.captions(model, _snapshot({}, model))
        self.boxes: dict[str, list[torch.Tensor]] = {}
        if bench.store is None:
            split = Split.open(bench.split.folder.parent, bench.examples)
            model.settings.extractor.require(split.manifest.extractor, split.folder)
            known = {name for name, _ in model.network.config.classes}
            drawn = drawn_features(split.examples(), split.manifest.extractor, _ALL)
            self.boxes = {name: boxes for name, boxes in drawn.items() if name not in known}
            if not self.boxes:
                raise NocrekError(
                    f"{split.folder}: has no boxes of novel classes; name other --examples or --knowledge"
                )

    def score(self, tags: str, count: int = _ALL, seed: int = 0, **decoding: Any) -> Scores:
        bench, generator = self._bench, torch.Generator().manual_seed(seed)
        if not self.boxes:
            return bench.score(bench.captions(self._model, bench.knowledge(self._model), tags, **decoding))
        means = {
            name: torch.stack(boxes)[torch.randperm(len(boxes), generator=generator)[:count]].mean(0)
            for name, boxes in self.boxes.items()
        }
        # A photo without a novel tag keeps its caption. The row without constraints decodes all, and so shows that.
        tagged = [key for key, truth in bench.truths.items() if means.keys() & truth.tags] if tags == "truth" else None
        captions = bench.captions(self._model, _snapshot(means, self._model), tags, tagged, **decoding)
        return bench.score(self.plain | captions) | {
            "changed": sum(captions[key].caption != self.plain[key].caption for key in captions)
        }


def _snapshot(means: dict[str, torch.Tensor], model: Model) -> EmbeddedEntries:
    nothing = torch.zeros(len(means), model.network.config.key_width)
    entries = tuple(Entry(name).over() for name in means)
    return EmbeddedEntries(0, entries, nothing, nothing, torch.stack(list(means.values())) if means else nothing)


def _columns(scores: Scores) -> dict[str, Any]:
    return (
        scores["CIDEr_by_word"]
        | overall(scores)
        | ({"captions changed": str(scores["changed"])} if "changed" in scores else {})
    )


def constraints(bench: Bench) -> Iterator[str]:
    """Tables 1 and 4: forms, numbers of constraints, and annotated against detected tags."""
    rows = {}
    for name, model in bench.models.items():
        if not model.network.config.classes:
            rows[name] = _columns(bench.score(bench.captions(model, _snapshot({}, model))))
            continue
        expansion = _Expansion(bench, model)
        rows[f"{name}, not expanded"] = _columns(bench.score(expansion.plain))
        rows[f"{name}, s+p, 0"] = _columns(expansion.score("none"))
        for forms, count in (("s", 1), ("s+p", 2), ("s+p", 1)):
            scores = expansion.score("truth", tag_constraints=count, plural_tags=forms != "s")
            rows[f"{name}, {forms}, {count}"] = _columns(scores)
        rows[f"{name}, s+p, 1, detected tags"] = _columns(
            expansion.score("detected", tag_constraints=1, plural_tags=True)
        )
    yield markdown("CIDEr: model, forms, constraints", rows)


def examples(bench: Bench) -> Iterator[str]:
    """Tables 2 and 5: the number of example boxes, as mean ± standard deviation over random draws."""
    for name, model in bench.models.items():
        if bench.store or not model.network.config.classes:
            raise NocrekError("this table draws example boxes itself, so it needs a vis2w model and no --knowledge")
        expansion = _Expansion(bench, model)
        rows: dict[str, Any] = {"0": overall(bench.score(expansion.plain))}
        for count in _COUNTS:
            runs = [overall(expansion.score("truth", count, seed)) for seed in range(bench.repeats)]
            columns = {key: [run[key] for run in runs] for key in runs[0]}
            rows[str(count)] = {key: f"{fmean(values):.1f} ± {stdev(values):.1f}" for key, values in columns.items()}
        available = ", ".join(f"{tag} {len(boxes)}" for tag, boxes in expansion.boxes.items())
        yield markdown(f"CIDEr by examples: {name}", rows) + f"\nBoxes to draw from: {available}.\n"
