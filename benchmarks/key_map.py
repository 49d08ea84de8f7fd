"""What each step of the key map gains: how often a held-out word is found. It trains no network."""

import argparse
import tempfile
from dataclasses import replace
from statistics import fmean

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from benchmarks.tables import table
from nocrek.data.shards import Split
from nocrek.evaluation.f1 import mentions
from nocrek.training.job import Job, make_job
from nocrek.training.recipe import load_recipe
from nocrek.vision.regions import whole_photo
from nocrek.vocabulary.building import build_segment
from nocrek.vocabulary.embedding import EmbeddedEntries
from nocrek.vocabulary.scorers.mapped import MappedKeys
from nocrek.vocabulary.segment import Names

_STEPS = {
    "map": "A linear map, fitted to the box classes; keys of definitions",
    "captions": "fitted to every entry that the captions name",
    "names": "the name's vector added to the definition's",
    "spread": "scores scaled by their spread on the training photos",
    "priors": "penalties for rare names and new compounds",
    "offset": "an offset for new entries",
}


class Ablation:
    def __init__(self, job: Job, split: Split) -> None:
        self._job, self._train, self._examples = job, list(job.train.examples()), list(split.examples())
        self._held_out, spec = split.manifest.held_out, split.manifest.extractor
        self._photos = torch.stack([whole_photo(example.regions.float(), spec) for example in self._train])

    @torch.no_grad()
    def recalls(self, steps: list[str]) -> tuple[float, float]:
        """With only these steps: how often the word is in the top five, and how often it is the best new entry."""

        def part(entries: EmbeddedEntries) -> EmbeddedEntries:
            return entries if "names" in steps else replace(entries, names=0 * entries.names)

        job, scorer = self._job, MappedKeys()
        names, config = Names(job.training_knowledge.entries), job.model.settings.retrieval
        named = [names.mentioned(it.captions if "captions" in steps else it.tags) for it in self._train]
        calibration = scorer.calibration(self._photos, named, part(job.training_knowledge), np.random.default_rng(0))
        config = replace(config, learned_weight=0, learned_weight_new=0)
        config = config if "priors" in steps else replace(config, rarity_penalty=0, compound_penalty=0)
        config = config if "offset" in steps else replace(config, definition_offset=0)
        model = replace(job.model, calibration=calibration, settings=replace(job.model.settings, retrieval=config))
        keys = build_segment(part(job.knowledge), model, torch.device("cpu")).keys
        keys = keys if "spread" in steps else replace(keys, text=normalize(keys.text.float(), dim=-1))
        regions = torch.stack([example.regions for example in self._examples]).float()
        unused = regions.new_zeros(*regions.shape[:2], keys.text.shape[1])
        scores = scorer.score(model, regions, unused, keys)
        best_new = scores.masked_fill(~keys.new, -torch.inf).topk(1)
        return self._recall(scores.topk(config.top_k).indices), self._recall(best_new.indices)

    def _recall(self, rows: Tensor) -> float:
        """Average over the held-out words the share of their photos whose `rows` (photos, n) hold the word."""
        found = [[self._job.knowledge.entries[row].name.split()[-1] for row in own] for own in rows.tolist()]
        pairs = list(zip(self._examples, found, strict=True))
        return 100 * fmean(
            fmean(mentions(words, spellings) for example, words in pairs if mentions(example.captions, spellings))
            for spellings in self._held_out.values()
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="+", metavar="key=value", help="data= and knowledge=, as for `nocrek train`")
    parser.add_argument("--split", action="append", help="val by default; can be repeated")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        job = make_job(load_recipe("paper-small", [*options.settings, f"output={scratch}"]), print)
    splits = options.split or ["val"]
    ablations, steps = [Ablation(job, Split.open(job.train.folder.parent, name)) for name in splits], list(_STEPS)
    rows = [
        [_STEPS[step], *(share for it in ablations for share in it.recalls(steps[:count]))]
        for count, step in enumerate(steps, 1)
    ]
    table(["%", *(f"{name}: {column}" for name in splits for column in ("top five", "best new"))], rows)


if __name__ == "__main__":
    main()
