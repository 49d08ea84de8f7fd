"""`evaluate`: scores a file of captions, or a model's captions of a prepared split."""

import os
import sys
from collections.abc import Sequence
from typing import Any, Literal

from nocrek.common.storage import Location
from nocrek.data.captions.annotations import attach_boxes, captioned, read_photos, spacing_notice
from nocrek.data.held_out import COCO_WORDS, HeldOutWords, parse_held_out
from nocrek.errors import NocrekError
from nocrek.evaluation.chair import Objects
from nocrek.evaluation.java import require_spice_java
from nocrek.evaluation.results import check_submission, read_results, write_results
from nocrek.evaluation.scores import Truth, score_captions
from nocrek.evaluation.splits import caption_split, truths_of

_ONE_PHOTO = "CIDEr needs several photos, since it weighs words by how few photos have them; one alone scores 0"

Address = str | os.PathLike[str]
_Paired = tuple[dict[str, Truth], dict[str, str], HeldOutWords]


def evaluate(
    *,
    data: Address | None = None,
    split: str = "val",
    model: Address | None = None,
    knowledge: Address | None = None,
    force: bool = True,
    tags: Literal["detected", "truth", "none"] | None = None,
    device: str | None = None,
    references: Address | None = None,
    results: Address | None = None,
    boxes: Address | None = None,
    held_out: str | Sequence[str] = (),
    objects: Address | None = None,
    bootstrap: int = 0,
    spice: bool = False,
    save_results: Address | None = None,
    submission: Address | None = None,
) -> dict[str, Any]:
    """Score captions, as `nocrek evaluate` does, and return what its `--json` prints: "CIDEr", "F1" and so on.

    Give `data`, the output of `prepare`, to score the captions that `model` gives its `split`. Or give `references`
    and `results` to score a file of captions. Each argument is the command's option of that name.
    """
    if spice:
        require_spice_java()
    words = parse_held_out([held_out] if isinstance(held_out, str) else held_out)
    classes = Objects(Location.parse(objects)) if objects else None
    saved, submitted = (Location.parse(path) if path else None for path in (save_results, submission))
    for target in filter(None, (saved, submitted)):
        target.parent.check_writable()
    if references and results and force and not any((data, model, knowledge, saved, tags)):
        truths, captions, stored_words = _from_files(references, results, boxes)
    elif data and not (references or results or boxes):
        truths, captions, stored_words = _from_model(data, split, model, knowledge, device, force, tags)
    else:
        raise NocrekError("give either --references and --results, or --data (with --model, --split, --knowledge)")
    if saved:
        write_results(saved, captions)
    if submitted:
        check_submission(captions, truths)
        write_results(submitted, captions)
    if not any(truth.captions for truth in truths.values()):
        if not (saved or submitted):
            raise NocrekError("these photos have no captions to score against; write yours with --submission")
        return {"photos": len(captions)}
    if unscored := [key for key in captions if not truths[key].captions]:
        _say(f"left out {len(unscored)} photo(s) whose references are all empty or rejected, such as {unscored[0]}")
    truths = {key: truth for key, truth in truths.items() if truth.captions}
    captions = {key: caption for key, caption in captions.items() if key in truths}
    if not captions:
        raise NocrekError("none of the captioned photos has a reference to score against")
    chosen = words or stored_words or COCO_WORDS
    scores = score_captions(truths, captions, chosen, objects=classes, bootstrap=bootstrap, spice=spice)
    unspaced = spacing_notice([text for truth in truths.values() for text in truth.captions])
    notes = [note.rstrip(".") for note in (unspaced, len(captions) == 1 and _ONE_PHOTO) if note]
    return scores | ({"note": ". ".join(notes)} if notes else {})


def _from_files(references: Address, results: Address, boxes: Address | None) -> _Paired:
    source = Location.parse(references)
    listed = read_photos(source)
    if boxes:
        attach_boxes(listed, Location.parse(boxes))
    captions = read_results(Location.parse(results), listed, source, _say)
    return truths_of([*captioned(listed), *(photo for photo in listed if photo.id in captions)]), captions, {}


def _from_model(
    data: Address,
    name: str,
    model: Address | None,
    knowledge: Address | None,
    device: str | None,
    force: bool,
    tags: str | None,
) -> _Paired:
    from nocrek.captioning.pipeline import Pipeline
    from nocrek.data.feature_check import unlike_model, unlike_training
    from nocrek.data.shards import Split

    split = Split.open(Location.parse(data), name)
    pipeline = Pipeline.open(model, knowledge, device=device)
    if tags and not pipeline.family.takes_tags:
        raise NocrekError("--tags is for vis2w models; this one retrieves its own words")
    pipeline.model.settings.extractor.require(split.manifest.extractor, split.folder)
    if warning := unlike_training(split) or unlike_model(split, pipeline.model.calibration.photo_mean):
        _say(f"warning: {warning}")
    truths, captions = caption_split(pipeline, split, force, tags=tags or "detected")
    return truths, captions, split.manifest.held_out or pipeline.model.settings.held_out


def _say(message: str) -> None:
    print(f"nocrek: {message}", file=sys.stderr)
