"""`nocrek evaluate`: scores a file of captions, or a model's captions of a prepared split."""

import argparse
import json
import sys
from typing import TYPE_CHECKING, Any

from nocrek.cli.options import Commands, add_captioner_options, add_command, add_held_out_option, count
from nocrek.errors import NocrekError

if TYPE_CHECKING:
    from nocrek.data.held_out import HeldOutWords
    from nocrek.evaluation.scores import Truth

    Paired = tuple[dict[str, Truth], dict[str, str], HeldOutWords]

_ONE_PHOTO = "CIDEr needs several photos, since it weighs words by how few photos have them; one alone scores 0"


def register(commands: Commands) -> None:
    parser = add_command(commands, "evaluate", "Score a file of captions, or a model on a prepared split.")
    parser.add_argument(
        "--references", metavar="CAPTIONS", help="the reference captions, in any layout that prepare reads"
    )
    parser.add_argument(
        "--results", metavar="FILE", help="COCO's results JSON, or a table such as `caption --output` writes"
    )
    parser.add_argument("--boxes", metavar="COCO_JSON", help="with --references: COCO instances, for CHAIR")
    parser.add_argument("--data", help="the output of `nocrek prepare`")
    parser.add_argument("--split", default="val", help="the split of --data (default: val)")
    add_captioner_options(parser)
    parser.add_argument("--tags", choices=("detected", "truth", "none"), help="for vis2w (default: detected)")
    parser.add_argument("--save-results", metavar="FILE", help="with --data: also write the captions")
    parser.add_argument("--submission", metavar="FILE", help="check the captions for nocaps' server, and write them")
    add_held_out_option(parser, "the words for F1 (default: the split's, else the model's, else coco)")
    parser.add_argument("--objects", metavar="FILE", help="CHAIR's classes and their synonyms (default: built in)")
    parser.add_argument("--bootstrap", type=count(0), default=0, metavar="N", help="95%% intervals from N samples")
    parser.add_argument("--spice", action="store_true", help="also SPICE, which downloads CoreNLP on first use")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from nocrek.common.storage import Location
    from nocrek.data.held_out import COCO_WORDS, parse_held_out
    from nocrek.evaluation.chair import Objects
    from nocrek.evaluation.java import require_spice_java
    from nocrek.evaluation.results import check_submission, write_results
    from nocrek.evaluation.scores import score_captions

    if options.spice:
        require_spice_java()
    held_out = parse_held_out(options.held_out)
    objects = Objects(Location.parse(options.objects)) if options.objects else None
    saved, submission = (Location.parse(path) if path else None for path in (options.save_results, options.submission))
    model_options = (options.data, options.model, options.knowledge, saved, options.no_force, options.tags)
    from_files = options.references and options.results and not any(model_options)
    if not (from_files or (options.data and not (options.references or options.results or options.boxes))):
        raise NocrekError("give either --references and --results, or --data (with --model, --split, --knowledge)")
    for target in filter(None, (saved, submission)):
        target.parent.check_writable()
    truths, results, own_words = _from_files(options) if from_files else _from_model(options)
    if saved:
        write_results(saved, results)
    if submission:
        check_submission(results, truths)
        write_results(submission, results)
    if not any(truth.captions for truth in truths.values()):
        if not (saved or submission):
            raise NocrekError("these photos have no captions to score against; write yours with --submission")
        print(json.dumps({"photos": len(results)}) if options.json else f"Wrote {len(results)} captions")
        return
    if unscored := [key for key in results if not truths[key].captions]:
        _say(f"left out {len(unscored)} photo(s) whose references are all empty or rejected, such as {unscored[0]}")
    truths = {key: truth for key, truth in truths.items() if truth.captions}
    results = {key: caption for key, caption in results.items() if key in truths}
    if not results:
        raise NocrekError("none of the captioned photos has a reference to score against")
    words = held_out or own_words or COCO_WORDS
    scores = score_captions(truths, results, words, objects=objects, bootstrap=options.bootstrap, spice=options.spice)
    scores |= {"note": _ONE_PHOTO} if len(results) == 1 else {}
    print(json.dumps(scores) if options.json else _report(scores))


def _from_files(options: argparse.Namespace) -> "Paired":
    from nocrek.common.storage import Location
    from nocrek.data.captions.annotations import attach_boxes, captioned, read_photos
    from nocrek.evaluation.results import read_results
    from nocrek.evaluation.splits import truths_of

    references = Location.parse(options.references)
    listed = read_photos(references)
    if options.boxes:
        attach_boxes(listed, Location.parse(options.boxes))
    results = read_results(Location.parse(options.results), listed, references, _say)
    return truths_of([*captioned(listed), *(photo for photo in listed if photo.id in results)]), results, {}


def _from_model(options: argparse.Namespace) -> "Paired":
    from nocrek.captioning.pipeline import Pipeline
    from nocrek.common.storage import Location
    from nocrek.data.feature_check import unlike_model, unlike_training
    from nocrek.data.shards import Split
    from nocrek.evaluation.splits import caption_split

    split = Split.open(Location.parse(options.data), options.split)
    pipeline = Pipeline.open(options.model, options.knowledge, device=options.device)
    if options.tags and not pipeline.family.takes_tags:
        raise NocrekError("--tags is for vis2w models; this one retrieves its own words")
    pipeline.model.settings.extractor.require(split.manifest.extractor, split.folder)
    if warning := unlike_training(split) or unlike_model(split, pipeline.model.calibration.photo_mean):
        _say(f"warning: {warning}")
    truths, results = caption_split(pipeline, split, not options.no_force, tags=options.tags or "detected")
    return truths, results, split.manifest.held_out or pipeline.model.settings.held_out


def _say(message: str) -> None:
    print(f"nocrek: {message}", file=sys.stderr)


def _report(scores: dict[str, Any]) -> str:
    lines = []
    for name, value in scores.items():
        if isinstance(value, float):
            interval = scores.get("intervals", {}).get(name)
            lines.append(f"{name:<12}{value:7.2f}" + (" ({:.1f} to {:.1f})".format(*interval) if interval else ""))
    for name, parts in scores.items():
        if "_by_" in name and parts:
            lines.append(f"{name.replace('_', ' ')}: " + ", ".join(f"{key} {it:.1f}" for key, it in parts.items()))
    lines.append(
        f"Covered {scores['photos']} of {scores['reference_photos']} photos; "
        f"{scores['novel_photos']} have a held-out word in a reference."
    )
    lines += [f"Note: {scores['note']}."] if "note" in scores else []
    return "\n".join([*lines, f"Protocol: {scores['protocol']}."])
