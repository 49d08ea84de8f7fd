"""`nocrek.prepare`: reads captions, then extracts or imports each photo's features into shards."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from nocrek.cluster.runtime import at_address, ray_session
from nocrek.common.hardware import usable_cores
from nocrek.common.storage import Location
from nocrek.data import extraction, plan
from nocrek.data.captions.annotations import attach_boxes, captioned, keep_listed, read_photos, spacing_notice
from nocrek.data.captions.folders import METADATA, find_captions, locate_photos
from nocrek.data.captions.photo import AnnotatedPhoto, split_name
from nocrek.data.features.oscar import is_oscar, needed_file
from nocrek.data.held_out import LeakFilter, parse_held_out
from nocrek.data.importing import import_features
from nocrek.data.packs import find_packs
from nocrek.data.shards import Manifest
from nocrek.data.sources import PhotoSource, check_photos
from nocrek.data.texts import TEXT_SPLIT, read_texts, text_spec
from nocrek.errors import NocrekError
from nocrek.vision.extractors import spec_of
from nocrek.vision.spec import ExtractorSpec

_SHOWN_PROBLEMS = 10
_LARGEST_SHARD = 4096

Path = str | os.PathLike[str]


@dataclass(frozen=True)
class Prepared:
    """What `prepare` wrote."""

    output: str
    """The folder of the splits, which `train` and `evaluate` take as `data`."""
    photos: dict[str, int]
    """How many each split has. With `text_only`, these are groups of captions."""
    skipped: list[str]
    """Why photos were left out by `skip_bad`."""
    audit: dict[str, int | list[str]]
    """What was left out to keep the held-out words out of training."""


def prepare(
    captions: Path,
    output: Path,
    *,
    images: Path | None = None,
    text_only: bool = False,
    boxes: Path | Sequence[Path] = (),
    features: Path | Sequence[Path] = (),
    labels: Path | None = None,
    feature_name: str = "imported",
    ids: Path | None = None,
    id_list: str | None = None,
    split: str | None = None,
    val_share: float = 0.0,
    held_out: str | Sequence[str] = (),
    knowledge: Path | None = None,
    extractor: Path = ExtractorSpec.checkpoint,
    propose_boxes: bool = False,
    side: int = 384,
    shard_size: int = 128,
    skip_bad: bool = False,
    overwrite: bool = False,
    address: str | None = None,
) -> Prepared:
    """Turn captioned photos into shards of region features. The arguments are the options of `nocrek prepare`.

    If it is stopped, the same call keeps the shards that are finished.
    """
    if not 1 <= shard_size <= _LARGEST_SHARD:
        raise NocrekError(f"--shard-size must be between 1 and {_LARGEST_SHARD}")
    for_photos = {"images": images, "boxes": boxes, "features": features, "ids": ids, "val-share": val_share}
    if text_only and (clashes := [option for option, value in for_photos.items() if value]):
        raise NocrekError(f"--{clashes[0]} does not go with --text-only")
    if id_list and not ids:
        raise NocrekError("--id-list goes with --ids")
    given, feature_files = Location.parse(captions), _locations(features)
    feature_files = feature_files or ([given] if is_oscar(given) and not text_only else [])
    if labels and not feature_files:
        raise NocrekError("--labels goes with --features")
    if propose_boxes and (feature_files or text_only):
        raise NocrekError("--propose-boxes does not go with --features or --text-only")
    spec = ExtractorSpec.imported(feature_name) if feature_files else spec_of(os.fspath(extractor), side, propose_boxes)
    words = parse_held_out([held_out] if isinstance(held_out, str) else held_out)
    writer = _Writer(Location.parse(output), words, shard_size, skip_bad, overwrite)

    with ExitStack() as stack:
        stack.enter_context(at_address(address))
        folder, packs = (given, []) if text_only or images or feature_files else find_packs(given)
        if text_only:
            splits = {(trained := split_name(split or TEXT_SPLIT, "--split")): _training_texts(given)}
        elif packs:
            stack.enter_context(ray_session(cpus=usable_cores()))  # One Ray for both passes over the packs.
            listed, sources = extraction.index_packs(folder, packs)
            photos = _chosen(listed, ids, id_list, _locations(boxes))
            trained, splits = "train", plan.assign_splits(photos, given, split, val_share, folder.name)
            order = {photo.id: place for place, photo in enumerate(photos)}  # A shard's photos lie close together.
            splits = {name: sorted(part, key=lambda photo: order[photo.id]) for name, part in splits.items()}
        else:
            source = find_captions(given)
            folder = source if source.is_folder() else source.parent
            # A file such as val/captions.csv may lie anywhere. Hugging Face's metadata file belongs to its folder.
            named = folder.name if given == folder or re.fullmatch(METADATA, source.name.lower()) else ""
            listed = read_photos(needed_file(source, "caption") if is_oscar(source) else source)
            photos = _chosen(listed, ids, id_list, _locations(boxes))
            trained, splits = "train", plan.assign_splits(photos, source, split, val_share, named)
        if notice := spacing_notice([text for part in splits.values() for photo in part for text in photo.captions]):
            _warn(notice)
        if words and trained in splits:
            splits[trained] = writer.hold_out(trained, splits[trained], knowledge)
        photos = [photo for part in splits.values() for photo in part]
        if feature_files:
            writer.import_features(splits, spec, feature_files, Location.parse(labels) if labels else None)
        elif text_only:
            writer.extract(splits, spec, None, {group.id: PhotoSource("") for group in photos})
        elif packs:
            writer.extract(splits, spec, folder, {photo.id: sources[photo.file] for photo in photos})
        else:
            folder = Location.parse(images) if images else folder
            locate_photos(photos, folder, print)
            writer.extract(splits, spec, folder, check_photos(photos, folder))
    return writer.publish()


def _warn(message: str) -> None:
    print(message, file=sys.stderr)


def _locations(paths: Path | Sequence[Path]) -> list[Location]:
    return [Location.parse(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def _training_texts(source: Location) -> list[AnnotatedPhoto]:
    groups = read_texts(source)
    kept = [group for group in groups if group.split in (None, "train")]
    if len(kept) < len(groups):
        _warn(f"Left out {len(groups) - len(kept)} photo(s) of other splits than train")
    return kept


def _chosen(
    listed: list[AnnotatedPhoto], ids: Path | None, id_list: str | None, boxes: Sequence[Location]
) -> list[AnnotatedPhoto]:
    """Return the photos that `ids` lists and that have captions, with their boxes."""
    listed = keep_listed(listed, Location.parse(ids), id_list) if ids else listed
    photos = captioned(listed)
    if len(photos) < len(listed):
        _warn(f"Left out {len(listed) - len(photos)} photo(s) without a caption")
    with_boxes = {key for file in boxes for key in attach_boxes(photos, file)}
    if boxes and (others := [photo for photo in photos if photo.id not in with_boxes]):
        _warn(f"--boxes lacks {len(others)} photo(s), such as {others[0].file or others[0].id}")
    return photos


@dataclass
class _Writer:
    """Writes the shards of all splits, and then their manifests."""

    output: Location
    held_out: dict[str, list[str]]
    shard_size: int
    skip_bad: bool
    overwrite: bool
    audits: dict[str, dict[str, int | list[str]]] = field(default_factory=dict)
    manifests: dict[str, Manifest] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)

    def hold_out(self, name: str, photos: list[AnnotatedPhoto], knowledge: Path | None) -> list[AnnotatedPhoto]:
        """Take the held-out words out of the split `name`, and note the counts for its manifest."""
        from nocrek.knowledge.exchange.files import default_entries
        from nocrek.knowledge.store import KnowledgeStore

        entries = KnowledgeStore(knowledge).entries() if knowledge else default_entries()
        leak_filter = LeakFilter(self.held_out)
        kept, dropped = leak_filter.clean(photos)
        leaking = [entry.name for entry in entries if leak_filter.leaks(*entry.texts)]
        print(
            f"Held out of {name}: {dropped['photos_dropped']} photo(s) by their captions, {dropped['tags_dropped']} "
            f"tag(s), and {len(leaking)} knowledge entries ({', '.join(leaking[:20]) or 'none'})"
        )
        self.audits[name] = {**dropped, "entries_left_out": leaking}
        return kept

    def import_features(
        self, splits: plan.Splits, spec: ExtractorSpec, files: Sequence[Location], labels: Location | None
    ) -> None:
        self.output.check_writable()
        shards, missing = import_features(
            files, labels, splits, self.output, self.shard_size, LeakFilter(self.held_out)
        )
        if missing:
            problem = f"{', '.join(map(str, files))}: no row for {len(missing)} photo(s), such as the id {missing[0]}"
            self._skip([problem], f"{problem}; add the file that has them, or pass --skip-bad")
        for name, written in shards.items():
            self._add_manifest(name, spec, written, "")

    def extract(
        self,
        splits: plan.Splits,
        spec: ExtractorSpec,
        images: Location | None,
        checked: Mapping[str, PhotoSource | NocrekError],
    ) -> None:
        """Extract the shards that are missing or damaged. With no `images`, the captions are embedded."""
        sources = {key: source for key, source in checked.items() if isinstance(source, PhotoSource)}
        if problems := [str(error) for key, error in checked.items() if key not in sources]:
            advice = f"{len(problems)} photo(s) can't be read; check --images, mend them or pass --skip-bad:"
            self._skip(problems, "\n  ".join([advice, *problems[:_SHOWN_PROBLEMS]]))
        self.output.check_writable()
        stored = spec if images else text_spec(spec)
        asked, to_do = plan.shard_precision(stored), []
        for name, photos in splits.items():
            folder, good = self.output / name, [photo for photo in photos if photo.id in sources]
            old = None if self.overwrite else plan.old_manifest(folder)
            # A whole split of unrecorded precision is left as it is. It is never added to.
            kept = old and not old.precision and asked == "fp32" and set(folder.children()) >= old.shards.keys()
            precision, hidden = "" if kept else asked, self.held_out if name == "train" else {}
            jobs = plan.plan_shards(folder, good, sources, stored, self.shard_size, hidden, precision)
            # This may refuse, which it should do now and not after hours of extraction.
            self._add_manifest(name, stored, {job.target.name: len(job.photos) for job in jobs}, precision)
            to_do += plan.unfinished(jobs, _warn)
        if done := len(sources) - sum(len(job.photos) for job in to_do):
            print(f"Resuming: {done} of {len(sources)} {'photos' if images else 'texts'} are already extracted")
        if to_do:
            extraction.extract(to_do, images, spec, done)

    def publish(self) -> Prepared:
        for name, manifest in self.manifests.items():
            plan.publish(self.output / name, manifest)
        photos = {name: sum(manifest.shards.values()) for name, manifest in self.manifests.items()}
        return Prepared(self.output.uri, photos, self.skipped, next(iter(self.audits.values()), {}))

    def _skip(self, problems: list[str], refusal: str) -> None:
        if not self.skip_bad:
            raise NocrekError(refusal)
        self.skipped += problems
        for problem in problems:
            _warn(f"Skipped {problem}")

    def _add_manifest(self, name: str, spec: ExtractorSpec, shards: dict[str, int], precision: str) -> None:
        if not shards:
            raise NocrekError(f"{self.output / name}: no photos or captions are left in the split {name!r}")
        self.manifests[name] = Manifest(spec, shards, self.held_out, self.audits.get(name, {}), precision)
        if not self.overwrite:
            plan.refuse_to_replace(self.output / name, self.manifests[name])
