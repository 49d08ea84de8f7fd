"""nocrek knowledge check"""

import argparse
import json
import sys
from typing import TYPE_CHECKING, Any

from nocrek.cli.options import Commands, add_command, add_device_option, count
from nocrek.errors import NocrekError

if TYPE_CHECKING:
    from nocrek.evaluation.trials import Trial


def register(actions: Commands) -> None:
    parser = add_command(actions, "check", "Measure how often your names are said, and how often rightly.")
    summary = "a subfolder of photos for each true name (default: leave out each example in turn)"
    parser.add_argument("folder", nargs="?", metavar="FOLDER", help=summary)
    parser.add_argument("--knowledge", required=True, metavar="STORE", help="a folder or s3:// address")
    parser.add_argument("--model", help="a model's folder or s3:// address (default: the starter model)")
    parser.add_argument("--min-confidence", type=float, metavar="P", help="as in `nocrek caption`")
    parser.add_argument("--against", type=count(1), metavar="VERSION", help="show what was mended and broken since")
    parser.add_argument("--html", metavar="FILE", help="write a page with the wrong photos and a curve")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_device_option(parser)
    parser.set_defaults(run=_run)


def _warn(text: str) -> None:
    print(f"nocrek: {text}", file=sys.stderr)


def _run(options: argparse.Namespace) -> None:
    from tqdm import tqdm

    from nocrek.captioning.options import CaptionOptions
    from nocrek.captioning.pipeline import Pipeline
    from nocrek.cli.knowledge.check_page import page
    from nocrek.common.storage import Location
    from nocrek.evaluation.trials import Examiner, cases_in, extracted
    from nocrek.knowledge.entry_table import EntryTable

    asked = CaptionOptions.checked((), (), None, True, min_confidence=options.min_confidence)
    latest = EntryTable(options.knowledge).latest()
    earlier = latest.at(options.against) if options.against else None
    cases = None if options.folder is None else cases_in(Location.parse(options.folder), latest.entries(), _warn)
    pipeline = Pipeline.open(options.model, device=options.device)
    examiner = Examiner(pipeline, latest)
    if cases is None:
        batches, lacking = list(examiner.example_batches()), "no entry has two photos that this model recognises by"
    else:
        shown = tqdm(cases, "Reading photos", delay=5, leave=False, disable=None)
        batches, lacking = extracted(shown, pipeline, _warn), "no photo could be read"
    if not batches:
        raise NocrekError(f"there is nothing to check: {lacking}")

    trials = examiner.trials(batches, asked)
    report = examiner.report(trials)
    if earlier is not None:
        examiner = Examiner(pipeline, earlier)
        scores = examiner.report(before := examiner.trials(batches, asked))
        report["against"] = {key: scores[key] for key in ("version", "precision", "recall")} | _changes(before, trials)
    print(json.dumps(report) if options.json else "\n".join(_lines(report)))
    if options.html:
        Location.parse(options.html).write(page(report, trials).encode(errors="replace"))


def _changes(before: list["Trial"], after: list["Trial"]) -> dict[str, list[dict[str, Any]]]:
    changes: dict[str, list[dict[str, Any]]] = {"mended": [], "broken": []}
    for old, new in zip(before, after, strict=True):
        if old.is_right != new.is_right:
            change = {"image": new.case.image, "true": new.truth, "before": sorted(old.said), "after": sorted(new.said)}
            changes["mended" if new.is_right else "broken"].append(change)
    return changes


def _lines(report: dict[str, Any]) -> list[str]:
    from nocrek.cli.knowledge.check_page import percent

    def rates(scores: dict[str, Any]) -> str:
        return f"precision {percent(scores['precision'])}, recall {percent(scores['recall'])}"

    lines = [f"{report['photos']} photos, {report['strangers']} of strangers: {rates(report)}", ""]
    lines += ["Precision  Recall  Photos  Examples  Name"]
    for row in report["names"]:
        counts = f"{row['photos']:>6}  {row['examples']:>8}"
        lines.append(f"{percent(row['precision']):>9}  {percent(row['recall']):>6}  {counts}  {row['name']}")
    lines += ["", "Confused:"] if report["confusions"] else []
    lines += [
        f"{row['count']:>5}  {row['true'] or 'a stranger'} was named {row['said']}" for row in report["confusions"]
    ]
    if needy := [row["name"] for row in report["names"] if row["needs_photos"]]:
        lines += ["", f"Need more photos: {', '.join(needy)}"]
    if against := report.get("against"):
        counts = f"{len(against['mended'])} photos were mended since, and {len(against['broken'])} broken"
        lines += ["", f"Version {against['version']} had {rates(against)}; {counts}"]
        for what in ("mended", "broken"):
            for row in against[what]:
                before, after = (", ".join(row[when]) or "no name" for when in ("before", "after"))
                lines.append(f"  {what}: {row['image']}: {before} -> {after}")
    return lines
