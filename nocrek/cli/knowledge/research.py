"""nocrek knowledge plot, and nocrek knowledge boxes"""

import argparse

from nocrek.cli.knowledge.target import add_target_options, open_target
from nocrek.cli.options import Commands, add_command, count
from nocrek.errors import NocrekError
from nocrek.knowledge.entry import MAX_PHOTOS, Entry, folded


def register(actions: Commands) -> None:
    parser = add_command(actions, "plot", "Draw a t-SNE map of the keys.")
    parser.add_argument("file", metavar="PNG")
    parser.add_argument("--knowledge", metavar="STORE", help="default: the built-in vocabulary")
    parser.add_argument("--model", help="whose keys to draw (default: the starter's)")
    parser.set_defaults(run=_plot)
    parser = add_command(actions, "boxes", "Add classes by the features of their annotated boxes in a prepared split.")
    parser.add_argument("names", nargs="+", metavar="CLASS")
    parser.add_argument("--data", required=True, help="the output of `nocrek prepare --boxes`")
    parser.add_argument("--split", default="val", help="default: val")
    parser.add_argument("--count", type=count(1), default=50, metavar="N", help="boxes for each (default: 50)")
    add_target_options(parser)
    parser.set_defaults(run=_boxes)


def _plot(options: argparse.Namespace) -> None:
    from nocrek.captioning.pipeline import Pipeline
    from nocrek.common.storage import Location
    from nocrek.experiments.plot import plot_keys

    file = Location.parse(options.file)
    if not file.name.lower().endswith(".png"):
        raise NocrekError(f"{file}: the name must end in .png")
    pipeline = Pipeline.open(options.model, options.knowledge)
    file.write(plot_keys(pipeline.vocabulary(), pipeline.model))
    print(f"Wrote {file}")


def _boxes(options: argparse.Namespace) -> None:
    from nocrek.common.records import Upload
    from nocrek.common.storage import Location
    from nocrek.data.boxes import drawn_features
    from nocrek.data.shards import Split
    from nocrek.knowledge.edit import Edit
    from nocrek.knowledge.exchange.exports import as_jsonl
    from nocrek.vocabulary.encoder import feature_example

    if options.count > MAX_PHOTOS:
        raise NocrekError(f"--count can be at most {MAX_PHOTOS}")
    target, split = open_target(options), Split.open(Location.parse(options.data), options.split)
    spec = split.manifest.extractor
    drawn = {folded(tag): boxes for tag, boxes in drawn_features(split.examples(), spec, options.count).items()}
    if lacking := [name for name in options.names if folded(name) not in drawn]:
        raise NocrekError(f"{split.folder}: has no box of the class {lacking[0]!r} that a region fits")
    rows = []
    for name in options.names:
        edit = Edit.of(Entry.checked(name), [feature_example(box, spec) for box in drawn[folded(name)]])
        rows.append((edit.entry, edit.photos))
    reply = target.import_file(Upload("boxes.jsonl", b"".join(as_jsonl(rows))))
    print(f"Saved {', '.join(f'{entry.name} ({len(boxes)})' for entry, boxes in rows)} (version {reply['version']})")
