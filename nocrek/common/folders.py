"""The user's own files in a folder, without those that NAS boxes, drives and programs keep beside them."""

import os
import re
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
        with folder.naming_errors():
            found = folder.filesystem.get_file_info(fs.FileSelector(folder.path, recursive=True))
        paths = [info.path[len(folder.path) :].strip("/").split("/") for info in found if info.is_file]
        paths = [parts for parts in paths if not any(map(_SYSTEM_FOLDER.fullmatch, parts[:-1]))]
    else:
        paths = []
        for parent, folders, names in os.walk(folder.path):
            # Pruned here, since snapshots can hold the whole share many times over.
            folders[:] = [name for name in folders if not _SYSTEM_FOLDER.fullmatch(name)]
            above = Path(parent).relative_to(folder.path).parts
            paths += [[*above, name] for name in names]
    return ["/".join(parts) for parts in sorted(paths) if not parts[-1].startswith(".")]
