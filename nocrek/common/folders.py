"""The user's own files in a folder, without those that NAS boxes, drives and programs keep beside them."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from pyarrow import fs

from nocrek.common.storage import Location

_SYSTEM_FOLDERS = {
    "Synology": r"@eaDir|#recycle|#snapshot|@sharesnap|@sharebin|@tmp|@SynoResource|\.Syno\w+",
    "QNAP": r"\.?@__thumb|@Recycle|@Recently-Snapshot|@Transcode|\.@.+|\.streams|\.qsync",
    "Asustor, TerraMaster, Buffalo, WD": r"Network Recycle Bin( \d+)?|trashbox|\.webaxs.*|\.wd(mc|photos)|\.twonky",
    "NetApp, ZFS, Btrfs, Samba": r"~snapshot|\.zfs|@GMT-\d{4}\.[\d.-]+|lost\+found|\.deleted",
    "Windows": r"\$RECYCLE\.BIN|RECYCLER|System Volume Information|FOUND\.\d{3}",
    "macOS": r"__MACOSX|\._.*|\.Apple\w+|\.Spotlight-V100|\.fseventsd|\.TemporaryItems|\.DocumentRevisions-V100"
    r"|Network Trash Folder|Backups\.backupdb",
    "tools": r"\.(git|svn|hg|dvc|venv|hidden|sync|tmp|stversions|stfolder|picasaoriginals|ipynb_checkpoints)",
    "hidden bins and caches": r"\..*(thumb|trash|recycle|snapshot|cache).*",
}
_SYSTEM_FOLDER = re.compile("|".join(_SYSTEM_FOLDERS.values()), re.IGNORECASE)


def files_in(folder: Location) -> list[str]:
    """List the files in a folder and below it, as relative paths with "/". Hidden files are left out."""
    if folder.on_s3:
        return list(_objects_in(folder))
    paths = []
    for parent, folders, names in os.walk(folder.path):
        # Pruned here, since snapshots can hold the whole share many times over.
        folders[:] = [name for name in folders if not _SYSTEM_FOLDER.fullmatch(name)]
        above = Path(parent).relative_to(folder.path).parts
        paths += [[*above, name] for name in names if not name.startswith(".")]
    return ["/".join(parts) for parts in sorted(paths)]


def _objects_in(folder: Location) -> dict[str, fs.FileInfo]:
    with folder.naming_errors():
        found = folder.filesystem.get_file_info(fs.FileSelector(folder.path, recursive=True))
    by_path = {tuple(info.path[len(folder.path) :].strip("/").split("/")): info for info in found if info.is_file}
    return {
        "/".join(parts): by_path[parts]
        for parts in sorted(by_path)
        if not (parts[-1].startswith(".") or any(map(_SYSTEM_FOLDER.fullmatch, parts[:-1])))
    }


def stamps_in(folder: Location, wanted: Callable[[str], bool]) -> dict[str, str]:
    """Return the stamp of each wanted file of `files_in`. On S3, this takes no request beyond the listing."""
    if folder.on_s3:
        return {name: _object_stamp(info) for name, info in _objects_in(folder).items() if wanted(name)}
    return {name: stamp_of(folder / name) for name in files_in(folder) if wanted(name)}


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
