"""The user's own files in a folder, without those that NAS boxes, drives and programs keep beside them."""

import os
import re
from collections import Counter, deque
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from pyarrow import fs

from nocrek.common.storage import Location
from nocrek.errors import NocrekError, reason

# Each pattern is matched against the end of a folder's path.
_SYSTEM_FOLDERS = {
    "Synology": r"@eaDir|#recycle|#snapshot|@sharesnap|@sharebin|@tmp|@SynoResource|\.Syno\w+",
    "QNAP": r"\.?@__thumb|@Recycle|@Recently-Snapshot|@Transcode|\.@[^/]+|\.streams|\.qsync",
    "Asustor, TerraMaster, Buffalo, WD": r"Network Recycle Bin( \d+)?|trashbox|\.webaxs[^/]*|\.wd(mc|photos)"
    r"|\.twonky",
    "NetApp, ZFS, Btrfs, Samba": r"~snapshot|\.zfs|@GMT-\d{4}\.[\d.-]+|lost\+found|\.deleted",
    "Windows": r"\$RECYCLE\.BIN|RECYCLER|System Volume Information|FOUND\.\d{3}",
    "macOS": r"__MACOSX|\._[^/]*|\.Apple\w+|\.Spotlight-V100|\.fseventsd|\.TemporaryItems|\.DocumentRevisions-V100"
    r"|Network Trash Folder|Backups\.backupdb",
    "tools": r"\.(git|svn|hg|dvc|venv|hidden|sync|tmp|stversions|stfolder|picasaoriginals|ipynb_checkpoints)",
    "hidden bins and caches": r"\.[^/]*(thumb|trash|recycle|snapshot|cache)[^/]*",
    "Apple Photos, iPhoto, Aperture": r"[^/]+\.(migrated)?(photos?|ap)library/(?!(originals|Masters)$)[^/]+"
    r"|iPod Photo Cache",
    "Lightroom": r"[^/]+\.(lrdata|lrcat-data)|[^/]+\.lrlibrary/[^/]+/(?!originals$)[^/]+",
    "Capture One": r"CaptureOne/(Cache|Settings\d+)|[^/]+\.cocatalog/(?!Originals$)[^/]+",
    "darktable, Luminar, ON1, Mylio": r"mipmaps-[0-9a-f]+\.d|PreviewCache|PerfectBrowseCache|Generated Images\.bundle",
    "Immich, PhotoPrism, Nextcloud": r"thumbs/[0-9a-f]{8}-[0-9a-f-]{27}|storage/(cache|sidecar)|cache/thumbnails"
    r"|appdata_\w+/preview",
    "cameras' thumbnails of videos": r"M4ROOT/THMBNL|XDROOT/Thmbnl|MISC/THM",
}
_SYSTEM_FOLDER = re.compile(f"(^|/)({'|'.join(_SYSTEM_FOLDERS.values())})$", re.IGNORECASE)


@dataclass
class Tree:
    """What a folder holds, at any depth. Names are relative to the folder, with "/"."""

    files: dict[str, Location] = field(default_factory=dict)
    """Sorted by name, hidden ones too. A file in a linked folder has the location that the link leads to."""
    folders: dict[Location, int] = field(default_factory=dict)
    """Each folder that was read, with the number of its entries. A disk that is not mounted leaves an empty one."""
    unreadable: dict[str, str] = field(default_factory=dict)
    """Why a folder could not be read, by its name. The top folder's name is empty."""
    stamps: dict[str, str] = field(default_factory=dict)
    """On S3, where the listing tells them: each file's `stamp_of`."""


def read_tree(folder: Location) -> Tree:
    """List a folder and all below it, without the folders of thumbnails, previews, bins and snapshots."""
    tree = _bucket_tree(folder) if folder.on_s3 else _disk_tree(folder)
    tree.files = {name: tree.files[name] for name in sorted(tree.files, key=lambda name: name.split("/"))}
    return tree


def files_in(folder: Location) -> list[str]:
    """Return the names of `read_tree`'s files that are not hidden. A folder that can't be read is an error."""
    tree = read_tree(folder)
    for name, cause in tree.unreadable.items():
        raise NocrekError(f"{folder / name}: this folder can't be read: {cause}")
    return [name for name in tree.files if not is_hidden(name)]


def is_hidden(name: str) -> bool:
    return name.rpartition("/")[2].startswith(".")


def _disk_tree(top: Location) -> Tree:
    tree, waiting = Tree(), deque([("", top)])
    while waiting:
        above, folder = waiting.popleft()
        if folder in tree.folders:
            continue
        try:
            entries = sorted(os.scandir(folder.path), key=lambda entry: entry.name)
        except OSError as error:
            tree.unreadable[above.removesuffix("/")] = reason(error)
            continue
        tree.folders[folder] = len(entries)
        for entry in entries:
            name = above + entry.name
            if not _is_folder(entry):
                tree.files[name] = Location(entry.path)
            elif _SYSTEM_FOLDER.search(Path(entry.path).as_posix()):
                continue
            elif (target := os.path.realpath(entry)) == entry.path:
                waiting.appendleft((f"{name}/", Location(target)))
            elif not any(Path(inner.path).is_relative_to(target) for inner in (top, folder)):  # Or else it loops.
                waiting.append((f"{name}/", Location(target)))  # Links come last, so that a folder keeps its own name.
    return tree


def _is_folder(entry: os.DirEntry[str]) -> bool:
    """A link that leads nowhere counts as a folder unless its name has a suffix: its disk may not be mounted."""
    try:
        if entry.is_symlink():
            entry.stat()
        return entry.is_dir()
    except OSError:
        return "." not in entry.name


def _bucket_tree(top: Location) -> Tree:
    tree = Tree()
    for name, info in top.files(recursive=True, must_exist=True).items():
        if not any(_SYSTEM_FOLDER.search(f"{top.name}/{folder}") for folder in PurePosixPath(name).parents[:-1]):
            tree.files[name], tree.stamps[name] = top / name, _object_stamp(info)
    tree.folders = {top: 0, **Counter(file.parent for file in tree.files.values())}
    return tree


def stamp_of(file: Location) -> str:
    """Return a file's size and times, which change when it is written, or "" if they can't be read."""
    try:
        if file.on_s3:
            return _object_stamp(file.filesystem.get_file_info(file.path))
        status = Path(file.path).stat()
    except OSError:
        return ""
    # Photo tools often put the modification time back. They can't do that to ctime.
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _object_stamp(info: fs.FileInfo) -> str:
    return f"{info.size} {info.mtime_ns}" if info.is_file else ""
