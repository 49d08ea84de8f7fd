"""nocrek prepare"""

import argparse
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from nocrek.cli.options import Commands, add_address_option, add_command, add_held_out_option, count
from nocrek.errors import NocrekError
from nocrek.vision.spec import ExtractorSpec

if TYPE_CHECKING:
    from nocrek.common.storage import Location
    from nocrek.data.annotations import Photo
    from nocrek.metrics.f1 import HeldOutWords

    Splits = dict[str, list[Photo]]

_SHOWN_PROBLEMS = 10


def register(commands: Commands) -> None:
    parser = add_command(commands, "prepare", "Turn captioned photos into shards of region features.")
    parser.epilog = "If it is stopped, run the same command again: finished shards are kept."
    parser.add_argument(
        "captions", metavar="CAPTIONS", help="COCO JSON, Karpathy JSON, Oscar's YAML, CSV, JSONL, or a folder with one"
    )
    parser.add_argument("--output", required=True, help="a folder or s3:// address; each split gets a folder in it")
    parser.add_argument("--images", help="the folder of the photos (default: the captions' folder)")
    parser.add_argument(
        "--boxes",
        action="append",
        default=[],
        metavar="COCO_JSON",
        help="COCO instances, whose classes become retrieval targets",
    )
    parser.add_argument(
        "--features", action="append", default=[], metavar="FILE", help="import them: TSV, YAML or HDF5"
    )
    parser.add_argument("--labels", metavar="FILE", help="the detector's labels for --features")
    parser.add_argument("--feature-name", default="imported", metavar="NAME", help="such as vinvl; models record it")
    parser.add_argument("--ids", metavar="JSON", help="keep only the photos that this file lists")
    parser.add_argument("--id-list", metavar="KEY", help="which list, if --ids has several")
    parser.add_argument("--split", help="the split to write (default: the file's own, or from its name, or train)")
    parser.add_argument("--val-share", type=float, default=0.0, help="move this share of train to val")
    add_held_out_option(parser, "words to keep out of train")
    parser.add_argument("--knowledge", metavar="STORE", help="the store to audit (default: the built-in vocabulary)")
    parser.add_argument("--extractor", default=ExtractorSpec.checkpoint, help="a SigLIP or DETR checkpoint")
    parser.add_argument("--side", type=count(32), default=384, help="for DETR: the photo's long side (default: 384)")
    parser.add_argument("--shard-size", type=int, default=128, help="photos in a shard (default: 128)")
    parser.add_argument("--skip-bad", action="store_true", help="leave out missing and corrupt photos")
    parser.add_argument("--overwrite", action="store_true", help="replace a split that was prepared differently")
    add_address_option(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from nocrek.common.storage import Location
    from nocrek.data import plan
    from nocrek.data.annotations import find_captions
    from nocrek.data.features.oscar import is_oscar, needed_file
    from nocrek.data.held_out import parse_held_out
    from nocrek.data.shards import Manifest
    from nocrek.vision.extractors import spec_of

    if not 1 <= options.shard_size <= 4096:
        raise NocrekError("--shard-size must be between 1 and 4096")
    output, source = Location.parse(options.output), find_captions(Location.parse(options.captions))
    features, held_out = [Location.parse(file) for file in options.features], parse_held_out(options.held_out)
    captions = needed_file(source, "caption") if is_oscar(source) else source
    features = features or ([source] if is_oscar(source) else [])
    if options.labels and not features:
        raise NocrekError("--labels goes with --features")
    spec = ExtractorSpec.imported(options.feature_name) if features else spec_of(options.extractor, options.side)
    splits = plan.assign_splits(_read(options, captions), source, options.split, options.val_share)
    audit = _hold_out(options, splits, held_out) if held_out and "train" in splits else {}

    def manifest_of(name: str, shards: dict[str, int]) -> Manifest:
        if not shards:
            raise NocrekError(f"{source}: no photos are left in the split {name!r}")
        manifest = Manifest(spec, shards, held_out, audit if name == "train" else {})
        if not options.overwrite:
            plan.refuse_to_replace(output / name, manifest)
        return manifest

    if features:
        shards = _import(options, features, splits, output, held_out)
    else:
        images = Location.parse(options.images) if options.images else source.parent
        shards = _extract(options, images, splits, output, held_out, spec, manifest_of)
    for name, manifest in [(name, manifest_of(name, own)) for name, own in shards.items()]:
        plan.publish(output / name, manifest)
        print(f"{output / name}: {sum(manifest.shards.values())} photos in {len(manifest.shards)} shard(s)")


def _read(options: argparse.Namespace, source: "Location") -> "list[Photo]":
    from nocrek.common.storage import Location
    from nocrek.data.annotations import attach_boxes, captioned, keep_listed, read_photos

    listed = read_photos(source)
    if options.ids:
        listed = keep_listed(listed, Location.parse(options.ids), options.id_list)
    elif options.id_list:
        raise NocrekError("--id-list goes with --ids")
    photos = captioned(listed)
    if len(photos) < len(listed):
        print(f"Left out {len(listed) - len(photos)} photo(s) without a caption", file=sys.stderr)
    for file in options.boxes:
        attach_boxes(photos, Location.parse(file))
    return photos


def _hold_out(options: argparse.Namespace, splits: "Splits", held_out: "HeldOutWords") -> dict[str, int | list[str]]:
    """Cleans the train split, and returns the audit."""
    from nocrek.data.held_out import LeakFilter
    from nocrek.knowledge.files import default_entries
    from nocrek.knowledge.store import KnowledgeStore

    entries = KnowledgeStore(options.knowledge).entries() if options.knowledge else default_entries()
    leak_filter = LeakFilter(held_out)
    splits["train"], dropped = leak_filter.clean(splits["train"])
    leaking = [entry.name for entry in entries if leak_filter.leaks(*entry.texts)]
    print(
        f"Held out of train: {dropped['photos_dropped']} photo(s) by their captions, {dropped['tags_dropped']} "
        f"tag(s), and {len(leaking)} knowledge entries ({', '.join(leaking[:20]) or 'none'})"
    )
    return {**dropped, "entries_left_out": leaking}


def _import(
    options: argparse.Namespace, files: "list[Location]", splits: "Splits", output: "Location", held_out: "HeldOutWords"
) -> dict[str, dict[str, int]]:
    from nocrek.common.storage import Location
    from nocrek.data.held_out import LeakFilter
    from nocrek.data.importing import import_features

    output.check_writable()
    labels = Location.parse(options.labels) if options.labels else None
    shards, missing = import_features(files, labels, splits, output, options.shard_size, LeakFilter(held_out))
    if missing:
        problem = f"{', '.join(map(str, files))}: no row for {len(missing)} photo(s), such as the id {missing[0]}"
        if not options.skip_bad:
            raise NocrekError(f"{problem}; add the file that has them, or pass --skip-bad")
        print(f"Skipped: {problem}", file=sys.stderr)
    return shards


def _extract(
    options: argparse.Namespace,
    images: "Location",
    splits: "Splits",
    output: "Location",
    held_out: "HeldOutWords",
    spec: ExtractorSpec,
    check: Callable[[str, dict[str, int]], object],
) -> dict[str, dict[str, int]]:
    from nocrek.data.plan import plan_shards

    digests = _good_photos([photo for own in splits.values() for photo in own], images, options.skip_bad)
    output.check_writable()
    shards, to_do = {}, []
    for name, own in splits.items():
        good, hidden = [photo for photo in own if photo.id in digests], held_out if name == "train" else {}
        jobs = plan_shards(output / name, good, digests, spec, options.shard_size, hidden)
        shards[name] = {job.target.name: len(job.photos) for job in jobs}
        check(name, shards[name])  # Now, not after hours of extraction.
        present = set((output / name).children())
        to_do += [job for job in jobs if job.target.name not in present]
    done = len(digests) - sum(len(job.photos) for job in to_do)
    if done:
        print(f"Resuming: {done} of {len(digests)} photos are already extracted")
    if to_do:
        from nocrek.data.extraction import extract

        extract(to_do, images, spec, done)
    return shards


def _good_photos(photos: "list[Photo]", images: "Location", skip_bad: bool) -> dict[str, str]:
    from nocrek.data.plan import check_photos

    digests, problems = check_photos(photos, images)
    if problems and not skip_bad:
        shown = "".join(f"\n  {problem}" for problem in problems[:_SHOWN_PROBLEMS])
        raise NocrekError(
            f"{len(problems)} photo(s) can't be read; check --images, mend them or pass --skip-bad:{shown}"
        )
    for problem in problems:
        print(f"Skipped {problem}", file=sys.stderr)
    return digests
