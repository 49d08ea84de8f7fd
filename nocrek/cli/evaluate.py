"""nocrek evaluate"""

import argparse
import json
from typing import Any

from nocrek.cli.options import Commands, add_captioner_options, add_command, add_held_out_option
from nocrek.errors import NocrekError


def register(commands: Commands) -> None:
    parser = add_command(commands, "evaluate", "Score a file of captions, or a model on a prepared split.")
    parser.add_argument("--references", metavar="COCO_JSON", help="the reference captions")
    parser.add_argument("--results", metavar="RESULTS_JSON", help='a list of {"image_id", "caption"}')
    parser.add_argument("--data", help="the output of `nocrek prepare`")
    parser.add_argument("--split", default="val", help="the split of --data (default: val)")
    add_captioner_options(parser)
    parser.add_argument("--save-results", metavar="FILE", help="with --data: also write the captions")
    add_held_out_option(parser, "the words for F1 (default: the split's, else the model's, else coco)")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from nocrek.data.held_out import parse_held_out
    from nocrek.evaluation import caption_split, read_results
    from nocrek.metrics.f1 import COCO_WORDS
    from nocrek.metrics.scores import score_captions
    from nocrek.storage import Location

    held_out = parse_held_out(options.held_out)
    for_model = any((options.data, options.model, options.knowledge, options.save_results, options.no_force))
    if options.references and options.results and not for_model:
        references, results = read_results(Location.parse(options.references), Location.parse(options.results))
    elif options.data and not (options.references or options.results):
        from nocrek.captioner import Captioner
        from nocrek.data.shards import Split

        split = Split.open(Location.parse(options.data), options.split)
        target = Location.parse(options.save_results) if options.save_results else None
        if target:
            target.parent.check_writable()
        captioner = Captioner(options.model, options.knowledge, device=options.device)
        references, results = caption_split(captioner, split, force=not options.no_force)
        held_out = held_out or split.manifest.held_out or captioner._model.settings.held_out
        if target:
            rows = [{"image_id": _as_in_coco(key), "caption": text} for key, text in results.items()]
            target.write(json.dumps(rows).encode())
    else:
        raise NocrekError("give either --references and --results, or --data (with --model, --split, --knowledge)")
    scores = score_captions(references, results, held_out or COCO_WORDS)
    print(json.dumps(scores) if options.json else _report(scores))


def _as_in_coco(key: str) -> int | str:
    return int(key) if key.isdecimal() and str(int(key)) == key else key


def _report(scores: dict[str, Any]) -> str:
    lines = [f"{name:<12}{value:7.2f}" for name, value in scores.items() if isinstance(value, float)]
    lines.append("F1 by word: " + ", ".join(f"{word} {value:.1f}" for word, value in scores["F1_by_word"].items()))
    lines.append(
        f"Covered {scores['photos']} of {scores['reference_photos']} photos; "
        f"{scores['novel_photos']} have a held-out word in a reference."
    )
    return "\n".join([*lines, f"Protocol: {scores['protocol']}."])
