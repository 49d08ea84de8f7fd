"""`nocrek prepare`: reads captions, then extracts or imports each photo's features into shards."""

import argparse
import re
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from nocrek.cli.options import Commands, add_address_option, add_command, add_held_out_option, count
from nocrek.errors import NocrekError
from nocrek.vision.spec import ExtractorSpec

if TYPE_CHECKING:
    from nocrek.common.storage import Location
    from nocrek.data.captions.photo import AnnotatedPhoto
    from nocrek.data.held_out import HeldOutWords
    from nocrek.data.shards import Manifest

    Splits = dict[str, list[AnnotatedPhoto]]

_SHOWN_PROBLEMS = 10


def register(commands: Commands) -> None:
    parser = add_command(commands, "prepare", "Turn captioned photos into shards of region features.")
    parser.epilog = "If it is stopped, run the same command again: finished shards are kept."
    parser.add_argument(
        "captions",
        metavar="CAPTIONS",
        help="a JSON, JSONL, CSV, TSV or Oscar YAML file, or a folder of captioned photos",
    )
    parser.add_argument("--output", required=True, help="a folder or s3:// address; each split gets a folder in it")
    parser.add_argument("--images", help="the folder of the photos (default: the captions' folder)")
    parser.add_argument(
        "--text-only", action="store_true", help="read no photos; write the captions alone, as the split `text`"
    )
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
    parser.add_argument(
        "--split", help="the split to write (default: the file's own, its or its folder's name, or train)"
    )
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
    from nocrek.data.captions.folders import METADATA, find_captions
    from nocrek.data.features.oscar import is_oscar, needed_file
    from nocrek.data.held_out import parse_held_out
    from nocrek.data.shards import Manifest
    from nocrek.vision.extractors import spec_of

    if not 1 <= options.shard_size <= 4096:
        raise NocrekError("--shard-size must be between 1 and 4096")
    output, given = Location.parse(options.output), Location.parse(options.captions)
    if options.text_only:
        return _prepare_texts(options, given, output)
    source = find_captions(given)
    folder = source if source.is_folder() else source.parent
    # A file such as val/captions.csv may lie anywhere. Hugging Face's metadata file belongs to its folder.
    named = folder.name if given == folder or re.fullmatch(METADATA, source.name.lower()) else ""
    features, held_out = [Location.parse(file) for file in options.features], parse_held_out(options.held_out)
    captions = needed_file(source, "caption") if is_oscar(source) else source
    features = features or ([source] if is_oscar(source) else [])
    if options.labels and not features:
        raise NocrekError("--labels goes with --features")
    spec = ExtractorSpec.imported(options.feature_name) if features else spec_of(options.extractor, options.side)
    splits = plan.assign_splits(_read(options, captions), source, options.split, options.val_share, named)
    audit = _hold_out(options, splits, held_out, "train") if held_out and "train" in splits else {}

    def manifest_of(name: str, shards: dict[str, int], precision: str = "") -> Manifest:
        if not shards:
            raise NocrekError(f"{source}: no photos are left in the split {name!r}")
        manifest = Manifest(spec, shards, held_out, audit if name == "train" else {}, precision)
        if not options.overwrite:
            plan.refuse_to_replace(output / name, manifest)
        return manifest

    if features:
        shards = _import(options, features, splits, output, held_out)
        manifests = {name: manifest_of(name, own) for name, own in shards.items()}
    else:
        images = Location.parse(options.images) if options.images else folder
        manifests = _extract(options, images, splits, output, held_out, spec, manifest_of)
    for name, manifest in manifests.items():
        plan.publish(output / name, manifest)
        print(f"{output / name}: {sum(manifest.shards.values())} photos in {len(manifest.shards)} shard(s)")


def _prepare_texts(options: argparse.Namespace, source: "Location", output: "Location") -> None:
    from nocrek.data import extraction, plan
    from nocrek.data.captions.photo import split_name
    from nocrek.data.held_out import parse_held_out
    from nocrek.data.shards import Manifest
    from nocrek.data.texts import TEXT_SPLIT, read_texts, text_spec
    from nocrek.vision.extractors import spec_of

    for option in ("images", "boxes", "features", "labels", "ids", "id_list", "val_share"):
        if getattr(options, option):
            raise NocrekError(f"--{option.replace('_', '-')} does not go with --text-only")
    name, held_out = split_name(options.split or TEXT_SPLIT, "--split"), parse_held_out(options.held_out)
    spec, groups = spec_of(options.extractor, options.side), read_texts(source)
    splits = {name: [group for group in groups if group.split in (None, "train")]}
    if others := len(groups) - len(splits[name]):
        print(f"Left out {others} photo(s) of other splits than train", file=sys.stderr)
    audit = _hold_out(options, splits, held_out, name) if held_out else {}
    if not splits[name]:
        raise NocrekError(f"{source}: no captions are left")
    folder, stored = output / name, text_spec(spec)
    precision, no_files = plan.shard_precision(stored), {group.id: "" for group in groups}
    jobs = plan.plan_shards(folder, splits[name], no_files, stored, options.shard_size, {}, precision)
    manifest = Manifest(stored, {job.target.name: len(job.photos) for job in jobs}, held_out, audit, precision)
    if not options.overwrite:
        plan.refuse_to_replace(folder, manifest)
    output.check_writable()
    if to_do := plan.unfinished(jobs):
        extraction.extract(to_do, None, spec, len(splits[name]) - sum(len(job.photos) for job in to_do))
    plan.publish(folder, manifest)
    print(f"{folder}: {len(splits[name])} texts in {len(jobs)} shard(s); train on them with text.split={name}")


def _read(options: argparse.Namespace, source: "Location") -> "list[AnnotatedPhoto]":
    from nocrek.common.storage import Location
    from nocrek.data.captions.annotations import attach_boxes, captioned, keep_listed, read_photos

    listed = read_photos(source)
    if options.ids:
        listed = keep_listed(listed, Location.parse(options.ids), options.id_list)
    elif options.id_list:
        raise NocrekError("--id-list goes with --ids")
    photos = captioned(listed)
    if len(photos) < len(listed):
        print(f"Left out {len(listed) - len(photos)} photo(s) without a caption", file=sys.stderr)
    with_boxes = {key for file in options.boxes for key in attach_boxes(photos, Location.parse(file))}
    if options.boxes and (others := [photo for photo in photos if photo.id not in with_boxes]):
        print(f"--boxes lacks {len(others)} photo(s), such as {others[0].file or others[0].id}", file=sys.stderr)
    return photos


def _hold_out(
    options: argparse.Namespace, splits: "Splits", held_out: "HeldOutWords", name: str
) -> dict[str, int | list[str]]:
    """Take the held-out words out of the split `name`, and return the counts for its manifest."""
    from nocrek.data.held_out import LeakFilter
    from nocrek.knowledge.exchange.files import default_entries
    from nocrek.knowledge.store import KnowledgeStore

    entries = KnowledgeStore(options.knowledge).entries() if options.knowledge else default_entries()
    leak_filter = LeakFilter(held_out)
    splits[name], dropped = leak_filter.clean(splits[name])
    leaking = [entry.name for entry in entries if leak_filter.leaks(*entry.texts)]
    print(
        f"Held out of {name}: {dropped['photos_dropped']} photo(s) by their captions, {dropped['tags_dropped']} "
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
    manifest_of: "Callable[[str, dict[str, int], str], Manifest]",
) -> "dict[str, Manifest]":
    """Extract the shards that are missing, and return each split's manifest."""
    from nocrek.data.captions.folders import locate_photos
    from nocrek.data.plan import old_manifest, plan_shards, shard_precision, unfinished

    asked, photos = shard_precision(spec), [photo for own in splits.values() for photo in own]
    locate_photos(photos, images, print)
    digests = _good_photos(photos, images, options.skip_bad)
    output.check_writable()
    manifests, to_do = {}, []
    for name, own in splits.items():
        good, hidden = [photo for photo in own if photo.id in digests], held_out if name == "train" else {}
        old, present = None if options.overwrite else old_manifest(output / name), set((output / name).children())
        # A whole split of unrecorded precision is left as it is. It is never added to.
        kept = old and not old.precision and asked == "fp32" and present >= old.shards.keys()
        precision = "" if kept else asked
        jobs = plan_shards(output / name, good, digests, spec, options.shard_size, hidden, precision)
        # This may refuse, which it should do now and not after hours of extraction.
        manifests[name] = manifest_of(name, {job.target.name: len(job.photos) for job in jobs}, precision)
        to_do += unfinished(jobs)
    done = len(digests) - sum(len(job.photos) for job in to_do)
    if done:
        print(f"Resuming: {done} of {len(digests)} photos are already extracted")
    if to_do:
        from nocrek.data.extraction import extract

        extract(to_do, images, spec, done)
    return manifests


def _good_photos(photos: "list[AnnotatedPhoto]", images: "Location", skip_bad: bool) -> dict[str, str]:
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
