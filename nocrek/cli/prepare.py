"""nocrek prepare"""

import argparse
import sys
from typing import TYPE_CHECKING

from nocrek.cli.options import Commands, add_command, add_held_out_option
from nocrek.errors import NocrekError
from nocrek.vision.spec import ExtractorSpec

if TYPE_CHECKING:
    from nocrek.data.annotations import Photo
    from nocrek.storage import Location

_SHOWN_PROBLEMS = 10


def register(commands: Commands) -> None:
    parser = add_command(commands, "prepare", "Turn captioned photos into shards of region features.")
    parser.epilog = "If it is stopped, run the same command again: finished shards are kept."
    parser.add_argument(
        "captions", metavar="CAPTIONS", help="COCO JSON, Karpathy JSON, CSV, JSONL, or a folder with one"
    )
    parser.add_argument("--output", required=True, help="a folder or s3:// address; each split gets a folder in it")
    parser.add_argument("--images", help="the folder of the photos (default: the captions' folder)")
    parser.add_argument("--boxes", metavar="COCO_JSON", help="COCO instances, whose classes become retrieval targets")
    parser.add_argument("--split", help="the split to write (default: the file's own, or from its name, or train)")
    parser.add_argument("--val-share", type=float, default=0.0, help="move this share of train to val")
    add_held_out_option(parser, "words to keep out of train")
    parser.add_argument("--knowledge", metavar="STORE", help="the store to audit (default: the built-in vocabulary)")
    parser.add_argument("--extractor", default=ExtractorSpec.checkpoint, help="a SigLIP checkpoint")
    parser.add_argument("--shard-size", type=int, default=128, help="photos in a shard (default: 128)")
    parser.add_argument("--skip-bad", action="store_true", help="leave out missing and corrupt photos")
    parser.add_argument("--overwrite", action="store_true", help="replace a split that was prepared differently")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from nocrek.data import plan
    from nocrek.data.annotations import attach_boxes, find_captions, read_photos
    from nocrek.data.held_out import LeakFilter, parse_held_out
    from nocrek.data.shards import Manifest
    from nocrek.knowledge.files import default_entries
    from nocrek.knowledge.store import KnowledgeStore
    from nocrek.storage import Location

    if not 1 <= options.shard_size <= 4096:
        raise NocrekError("--shard-size must be between 1 and 4096")
    output, source = Location.parse(options.output), find_captions(Location.parse(options.captions))
    images = Location.parse(options.images) if options.images else source.parent
    spec, held_out = ExtractorSpec.named(options.extractor), parse_held_out(options.held_out)
    entries = KnowledgeStore(options.knowledge).entries() if options.knowledge else default_entries()
    listed = read_photos(source)
    photos = [photo for photo in listed if photo.captions]
    if len(photos) < len(listed):
        print(f"Left out {len(listed) - len(photos)} photo(s) without a caption", file=sys.stderr)
    if options.boxes:
        attach_boxes(photos, Location.parse(options.boxes))
    splits = plan.assign_splits(photos, source, options.split, options.val_share)

    audit: dict[str, int | list[str]] = {}
    if held_out and "train" in splits:
        leak_filter = LeakFilter(held_out)
        splits["train"], dropped = leak_filter.clean(splits["train"])
        leaking = [entry.name for entry in entries if leak_filter.leaks(*entry.texts)]
        audit = {**dropped, "entries_left_out": leaking}
        print(
            f"Held out of train: {dropped['photos_dropped']} photo(s) by their captions, {dropped['tags_dropped']} "
            f"tag(s), and {len(leaking)} knowledge entries ({', '.join(leaking[:20]) or 'none'})"
        )
    digests = _good_photos([photo for own in splits.values() for photo in own], images, options.skip_bad)
    output.check_writable()

    manifests, to_do = {}, []
    for name, own in splits.items():
        folder = output / name
        jobs = plan.plan_shards(
            folder, [photo for photo in own if photo.id in digests], digests, spec, options.shard_size
        )
        if not jobs:
            raise NocrekError(f"{source}: no photos are left in the split {name!r}")
        shards = {job.target.name: len(job.photos) for job in jobs}
        manifests[folder] = Manifest(spec, shards, held_out, audit if name == "train" else {})
        if not options.overwrite:
            plan.refuse_to_replace(folder, manifests[folder])
        present = set(folder.children())
        to_do += [job for job in jobs if job.target.name not in present]
    done = len(digests) - sum(len(job.photos) for job in to_do)
    if done:
        print(f"Resuming: {done} of {len(digests)} photos are already extracted")
    if to_do:
        from nocrek.data.extraction import extract

        extract(to_do, images, spec, done)
    for folder, manifest in manifests.items():
        plan.publish(folder, manifest)
        print(f"{folder}: {sum(manifest.shards.values())} photos in {len(manifest.shards)} shard(s)")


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
