"""All scores of a set of captions, through pycocoevalcap's scorers."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge

from nocrek.errors import NocrekError, reason
from nocrek.metrics.f1 import HeldOutWords, f1_score, mentions
from nocrek.metrics.tokenizer import java_works, tokenize


def score_captions(
    references: Mapping[str, Sequence[str]], results: Mapping[str, str], held_out: HeldOutWords, use_java: bool = True
) -> dict[str, Any]:
    """Scores ×100 over the photos in `results`, with the protocol. Both mappings are by photo id."""
    truths = [references[photo] for photo in results]
    java = use_java and java_works()
    lines = iter(tokenize([*results.values(), *(text for truth in truths for text in truth)], java))
    said = {photo: [next(lines)] for photo in results}
    wanted = {photo: [next(lines) for _ in references[photo]] for photo in results}
    if not any(text for truth in wanted.values() for text in truth):
        raise NocrekError("the references hold no words")

    cider, each_cider = Cider().compute_score(wanted, said)
    bleu = Bleu(4).compute_score(wanted, said, verbose=0)[0]
    scores: dict[str, Any] = {"CIDEr": 100 * float(cider)}
    scores |= {f"BLEU-{n}": 100 * float(value) for n, value in enumerate(bleu, 1)}
    scores["ROUGE-L"] = 100 * float(Rouge().compute_score(wanted, said)[0])
    if java:
        scores["METEOR"] = 100 * _meteor(wanted, said)

    positive = {word: [mentions(truth, forms) for truth in truths] for word, forms in held_out.items()}
    by_word = {
        word: f1_score(positive[word], [mentions([caption], forms) for caption in results.values()])
        for word, forms in held_out.items()
    }
    scores["F1"] = fmean(by_word.values()) if by_word else 0.0
    scores["F1_by_word"] = by_word
    novel = [any(flags[index] for flags in positive.values()) for index in range(len(truths))]
    for key, is_novel in (("CIDEr_novel", True), ("CIDEr_known", False)):
        if chosen := [float(value) for value, flag in zip(each_cider, novel, strict=True) if flag == is_novel]:
            scores[key] = 100 * fmean(chosen)

    scores |= {"photos": len(results), "novel_photos": sum(novel), "reference_photos": len(references)}
    scores["protocol"] = (
        f"CIDEr-D over all {len(results)} captioned photos, with document frequencies from their references; "
        f"{'Stanford PTB tokenizer' if java else 'built-in PTB rules, no METEOR without Java'}; "
        f"F1 is the plain mean over {len(by_word)} held-out words"
    )
    return scores


def _meteor(wanted: dict[str, list[str]], said: dict[str, list[str]]) -> float:
    scorer = Meteor()
    try:
        # "|||" separates the fields of METEOR's input.
        clean = {photo: [text.replace("|", " ") for text in texts] for photo, texts in wanted.items()}
        return float(scorer.compute_score(clean, said)[0])
    except (OSError, ValueError) as error:
        scorer.lock.release()  # Its destructor would wait for this lock for ever.
        raise NocrekError(f"METEOR's Java process failed (it needs 2 GB of memory): {reason(error)}") from error
