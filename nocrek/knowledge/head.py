"""Notices a store that was copied over another one.

Copying into the folder leaves the old store's higher version numbers in place, and Lance takes the highest for the
latest. So each writer names its commit in the file `_head` just before it commits, and a copy overwrites that file.
Whoever commits version N+1 writes the file after version N's writer did, and a writer that loses a race names a
commit that never happens. So only a copy can make the file name a real commit that is not the newest.
"""

import uuid
from contextlib import suppress
from typing import Any

from nocrek.common.storage import Location
from nocrek.errors import NocrekError
from nocrek.knowledge import tables

FILE = "_head"
_PROPERTY = "nocrek:head"


def announce(store: Location, version: int) -> dict[str, str]:
    """Name a commit that is about to be made. Returns the properties that it must carry."""
    token = f"{version} {uuid.uuid4().hex}"
    with suppress(NocrekError):  # A store that can't be written fails in the commit, with the cause.
        (store / FILE).write(token.encode())
    return {_PROPERTY: token}


def properties_of(table: Any) -> dict[str, str]:
    """The properties that `announce` gave to the table's version. Empty if an earlier release wrote it."""
    transaction = table.read_transaction(table.version)
    written = (transaction and transaction.transaction_properties) or {}
    return {_PROPERTY: written[_PROPERTY]} if _PROPERTY in written else {}


def copied_version(store: Location, newest: Any) -> Any:
    """Return the version that was copied over the table `newest`, or None. Open `newest` before this reads the file."""
    with suppress(NocrekError, *tables.FAILURES):  # No file, or it names a version that is not there.
        token = (store / FILE).read().decode()
        if (version := int(token.partition(" ")[0])) < newest.version:
            named, copied = {_PROPERTY: token}, newest.checkout_version(version)
            if properties_of(copied) == named and properties_of(newest) not in ({}, named):
                return copied
    return None
