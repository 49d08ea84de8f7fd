"""`nocrek evaluate`: scores a file of captions, or a model's captions of a prepared split."""

import argparse
import json
from inspect import signature
from typing import Any

from nocrek.cli.options import Commands, add_captioner_options, add_command, add_held_out_option, count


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
    from nocrek.evaluation.api import evaluate

    arguments = {key: value for key, value in vars(options).items() if key in signature(evaluate).parameters}
    scores = evaluate(**arguments, force=not options.no_force)
    if options.json:
        print(json.dumps(scores))
    else:
        print(_report(scores) if "CIDEr" in scores else f"Wrote {scores['photos']} captions")


def _report(scores: dict[str, Any]) -> str:
    lines = []
    for name, value in scores.items():
        if isinstance(value, float):
            interval = scores.get("intervals", {}).get(name)
            lines.append(f"{name:<12}{value:7.2f}" + (" ({:.1f} to {:.1f})".format(*interval) if interval else ""))
    for name, parts in scores.items():
        if "_by_" in name and parts:
            lines.append(
                f"{name.replace('_', ' ')}: " + ", ".join(f"{key} {score:.1f}" for key, score in parts.items())
            )
    lines.append(
        f"Covered {scores['photos']} of {scores['reference_photos']} photos; "
        f"{scores['novel_photos']} have a held-out word in a reference."
    )
    lines += [f"Note: {scores['note']}."] if "note" in scores else []
    return "\n".join([*lines, f"Protocol: {scores['protocol']}."])
