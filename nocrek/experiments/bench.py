"""What all tables share: a split, models, and scores as rows of Markdown."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch

from nocrek.captioning.caption import Caption
from nocrek.captioning.pipeline import Pipeline
from nocrek.data.shards import Split
from nocrek.evaluation.scores import Truth, score_captions
from nocrek.evaluation.splits import caption_examples, truths_of
from nocrek.knowledge.entry_table import EntryTable
from nocrek.models.bundle import Model
from nocrek.vocabulary.embedding import EmbeddedEntries
from nocrek.vocabulary.encoder import Encoder
from nocrek.vocabulary.sync import read_knowledge

Scores = dict[str, Any]


def markdown(title: str, rows: Mapping[str, Mapping[str, float | str]]) -> str:
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    cells: list[Iterable[object]] = [[title, *columns], ["---"] * (len(columns) + 1)]
    cells += [[label, *(row.get(column, "") for column in columns)] for label, row in rows.items()]
    texts = (
        [f"{cell:.1f}" if isinstance(cell, float) else str(cell).replace("|", "\\|") for cell in row] for row in cells
    )
    return "".join(f"| {' | '.join(row)} |\n" for row in texts)


def overall(scores: Scores) -> dict[str, float]:
    """CIDEr by domain if the split has domains, as nocaps does, and by held-out words if it has those."""
    columns = {f"{domain}-domain": value for domain, value in scores.get("CIDEr_by_domain", {}).items()}
    columns["CIDEr"] = scores["CIDEr"]
    if "CIDEr_novel" in scores:
        columns |= {"novel": scores["CIDEr_novel"], "F1": scores["F1"]}
    return columns | ({"SPICE": scores["SPICE"]} if "SPICE" in scores else {})


@dataclass(frozen=True)
class Bench:
    split: Split
    models: Mapping[str, Model]
    store: EntryTable | None
    device: torch.device
    examples: str
    """The split whose boxes are vis2w's examples."""
    repeats: int
    spice: bool

    def __post_init__(self) -> None:
        for model in self.models.values():
            model.settings.extractor.require(self.split.manifest.extractor, self.split.folder)

    @cached_property
    def truths(self) -> dict[str, Truth]:
        return truths_of(self.split.examples())

    def knowledge(self, model: Model) -> EmbeddedEntries:
        return read_knowledge(self.store, Encoder(*model.settings.encoding, self.device))

    def captions(
        self,
        model: Model,
        knowledge: EmbeddedEntries,
        tags: str = "none",
        only: Sequence[str] | None = None,
        **decoding: Any,
    ) -> dict[str, Caption]:
        settings = replace(model.settings, decoding=replace(model.settings.decoding, **decoding))
        pipeline, wanted = Pipeline(replace(model, settings=settings), knowledge, self.device), set(only or ())
        found: dict[str, Caption] = {}
        for shard in self.split.shards():
            examples = [example for example in shard if only is None or example.id in wanted]
            found |= zip(
                (example.id for example in examples), caption_examples(pipeline, examples, tags=tags), strict=True
            )
        return found

    def score(self, captions: Mapping[str, Caption], brief: bool = True) -> Scores:
        results = {key: caption.caption for key, caption in captions.items()}
        return score_captions(self.truths, results, self.split.manifest.held_out, brief=brief, spice=self.spice)
