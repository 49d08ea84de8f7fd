"""All scores of a set of captions, through pycocoevalcap's scorers."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from subprocess import SubprocessError
from typing import Any
from zipfile import BadZipFile

import numpy as np
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge

from nocrek.data.held_out import HeldOutWords
from nocrek.errors import NocrekError, reason
from nocrek.evaluation.chair import Objects
from nocrek.evaluation.f1 import mentions
from nocrek.evaluation.java import require_spice_java
from nocrek.evaluation.means import PerPhoto
from nocrek.evaluation.tokenizer import java_works, tokenize

DOMAINS = ("in", "near", "out")


@dataclass(frozen=True)
class Truth:
    """One photo's reference captions, the classes of its boxes, and its nocaps domain."""

    captions: Sequence[str]
    tags: Sequence[str] = ()
    domain: str = ""


def score_captions(
    references: Mapping[str, Truth],
    results: Mapping[str, str],
    held_out: HeldOutWords,
    use_java: bool = True,
    *,
    brief: bool = False,
    objects: Objects | None = None,
    bootstrap: int = 0,
    spice: bool = False,
) -> dict[str, Any]:
    """Score the captions in `results`. Both mappings are by photo id.

    Returns the scores ×100 by name, and under "protocol" how they were computed. `brief` leaves out BLEU, ROUGE and
    METEOR. `bootstrap` is the number of samples for confidence intervals.
    """
    if spice:
        require_spice_java()
    truths, captions = [references[photo] for photo in results], list(results.values())
    java = use_java and java_works()
    lines = iter(tokenize([*captions, *(text for truth in truths for text in truth.captions)], java))
    said = {photo: [next(lines)] for photo in results}
    wanted = {photo: [next(lines) for _ in references[photo].captions] for photo in results}
    if not any(text for truth in wanted.values() for text in truth):
        raise NocrekError("the references hold no words")

    each = _per_photo(Cider().compute_score(wanted, said)[1], truths, captions, held_out, objects or Objects())
    everything = np.arange(len(truths))
    means = each.means(everything)
    scores: dict[str, Any] = {"CIDEr": means["CIDEr"]}
    if not brief:
        bleu = Bleu(4).compute_score(wanted, said, verbose=0)[0]
        scores |= {f"BLEU-{n}": 100 * float(value) for n, value in enumerate(bleu, 1)}
        scores["ROUGE-L"] = 100 * float(Rouge().compute_score(wanted, said)[0])
        scores |= {"METEOR": 100 * _meteor(wanted, said)} if java else {}
    scores |= means | {"F1_by_word": dict(zip(held_out, each.f1_by_word(everything), strict=True))}
    scores["CIDEr_by_word"] = _by_group(each.cider, dict(zip(held_out, each.positive.T, strict=True)))
    domains = {domain: np.array([truth.domain == domain for truth in truths]) for domain in DOMAINS}
    values = {"CIDEr": each.cider}
    if spice:
        values["SPICE"] = _spice(wanted, said)
        scores["SPICE"] = 100 * float(values["SPICE"].mean())
    if any(truth.domain for truth in truths):
        scores |= {f"{name}_by_domain": _by_group(scored, domains) for name, scored in values.items()}
    scores |= {"intervals": each.intervals(bootstrap)} if bootstrap else {}
    novel = int(each.positive.any(1).sum())
    scores |= {"photos": len(results), "novel_photos": novel, "reference_photos": len(references)}
    scores["protocol"] = (
        f"CIDEr-D over all {len(results)} captioned photos, with document frequencies from their references; "
        f"{'Stanford PTB tokenizer' if java else 'built-in PTB rules, no METEOR without Java'}; "
        f"F1 is the plain mean over {len(held_out)} held-out words"
    )
    return scores


def _per_photo(
    cider: np.ndarray, truths: Sequence[Truth], captions: Sequence[str], held_out: HeldOutWords, objects: Objects
) -> PerPhoto:
    def mentioned(texts: Iterable[Sequence[str]]) -> np.ndarray:
        return np.array([[mentions(group, forms) for forms in held_out.values()] for group in texts], bool)

    counts = None
    if objects.named({tag for truth in truths for tag in truth.tags}):  # Without boxes, CHAIR would count too many.
        counts = np.array(
            [objects.count(text, truth.captions, truth.tags) for text, truth in zip(captions, truths, strict=True)]
        )
    return PerPhoto(
        cider, mentioned(truth.captions for truth in truths), mentioned([text] for text in captions), counts
    )


def _by_group(values: np.ndarray, groups: Mapping[str, np.ndarray]) -> dict[str, float]:
    return {name: 100 * float(values[members].mean()) for name, members in groups.items() if members.any()}


def _spice(wanted: dict[str, list[str]], said: dict[str, list[str]]) -> np.ndarray:
    from pycocoevalcap.spice.spice import Spice

    try:
        with redirect_stdout(sys.stderr):  # It reports its download there.
            each = Spice().compute_score(wanted, said)[1]
    except (OSError, ValueError, SubprocessError, BadZipFile) as error:
        raise NocrekError(f"SPICE failed (it downloads CoreNLP 3.6.0, and needs 8 GB): {reason(error)}") from error
    by_photo = dict(zip(sorted(wanted), each, strict=True))  # It sorts the ids.
    return np.array([by_photo[photo]["All"]["f"] for photo in wanted])


def _meteor(wanted: dict[str, list[str]], said: dict[str, list[str]]) -> float:
    scorer = Meteor()
    try:
        # "|||" separates the fields of METEOR's input.
        clean = {photo: [text.replace("|", " ") for text in texts] for photo, texts in wanted.items()}
        return float(scorer.compute_score(clean, said)[0])
    except (OSError, ValueError) as error:
        scorer.lock.release()  # Its destructor would wait for this lock for ever.
        raise NocrekError(f"METEOR's Java process failed (it needs 2 GB of memory): {reason(error)}") from error
