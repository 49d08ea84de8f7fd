"""NOC-REK's tables (Vo et al., 2022)."""

import math
import random
from collections.abc import Iterator
from statistics import fmean

from nocrek.errors import NocrekError
from nocrek.evaluation.chair import Objects
from nocrek.evaluation.f1 import mentions
from nocrek.experiments.bench import Bench, markdown, overall
from nocrek.knowledge.entry import identity
from nocrek.vocabulary.building import build_segment

_CUTS = (25, 50, 75)


def scores(bench: Bench) -> Iterator[str]:
    """Tables 1 and 2 if the split has held-out words, and Table 3."""
    found = {
        name: bench.score(bench.captions(model, bench.knowledge(model)), brief=False)
        for name, model in bench.models.items()
    }
    if bench.split.manifest.held_out:
        columns = ("F1", "SPICE", "METEOR", "CIDEr", "CHAIRs", "CHAIRi")
        rows = {
            name: scores["F1_by_word"] | {key: scores[key] for key in columns if key in scores}
            for name, scores in found.items()
        }
        yield markdown("Table 1: F1", rows)
        yield markdown("Table 2: CIDEr", {name: scores["CIDEr_by_word"] for name, scores in found.items()})
    yield markdown("Table 3: CIDEr", {name: overall(scores) for name, scores in found.items()})


def knowledge(bench: Bench) -> Iterator[str]:
    """Table 4: the knowledge cut at random, without COCO's 80 classes, and without the rest."""
    coco = set(Objects().classes)
    for name, model in bench.models.items():
        full = bench.knowledge(model)
        names = sorted(identity(entry.name) for entry in full.entries)
        random.Random(0).shuffle(names)
        kept = {"full": set(names)} | {f"−{cut}%": set(names[len(names) * cut // 100 :]) for cut in _CUTS}
        kept |= {"−COCO": set(names) - coco, "−the rest": set(names) & coco}
        rows: dict[str, dict[str, float | str]] = {}
        for label, subset in kept.items():
            part = full.where(lambda entry, subset=subset: identity(entry.name) in subset)  # type: ignore[misc]
            rows[label] = {"entries": str(len(subset)), **overall(bench.score(bench.captions(model, part)))}
        yield markdown(f"Table 4: {name}", rows)


def retrieval(bench: Bench) -> Iterator[str]:
    """How often a held-out word is among the retrieved entries of the photos whose references hold it."""
    words, rows = bench.split.manifest.held_out, {}
    photos = {
        word: [key for key, truth in bench.truths.items() if mentions(truth.captions, words[word])] for word in words
    }
    if not any(photos.values()):
        raise NocrekError(f"{bench.split.folder}: no reference holds a held-out word; prepare it with --held-out")
    for name, model in bench.models.items():
        snapshot, drawn = bench.knowledge(model), model.settings.retrieval.top_k
        usable = build_segment(snapshot, model, bench.device).keys.usable.tolist()
        names = [entry.name for entry, has_key in zip(snapshot.entries, usable, strict=True) if has_key]
        captions = bench.captions(model, snapshot, only=[key for keys in photos.values() for key in keys])
        recall, chance = {}, {}
        for word, keys in filter(lambda pair: pair[1], photos.items()):
            right = {name for name in names if mentions(name.split()[-1:], words[word])}
            recall[word] = 100 * fmean(any(item.name in right for item in captions[key].retrieved) for key in keys)
            misses = math.comb(len(names) - len(right), drawn) / max(1, math.comb(len(names), drawn))
            chance[word] = 100 * (1 - misses)
        for label, row in ((name, recall), (f"chance among its {len(names)} entries", chance)):
            rows[label] = row | {"mean": fmean(row.values())}
    yield markdown("Recall, %", rows)
