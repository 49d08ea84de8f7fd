"""The format version of everything that nocrek stores, and the migrations from older versions.

To change a format, append a function to its `migrations`. That raises its version by one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from nocrek.errors import NocrekError

Values = dict[str, Any]


@dataclass(frozen=True)
class Format:
    migrations: tuple[Callable[[Values], Values], ...] = ()
    """The first turns the values of version 1 into those of version 2, and so on."""

    @property
    def version(self) -> int:
        """The version that this release writes."""
        return 1 + len(self.migrations)

    def check(self, found: object, where: object) -> int:
        """Return the version `found` as a number, or raise if this release can't read it."""
        if found is None:
            raise NocrekError(f"{where}: not written by nocrek (it has no format version)")
        if str(found) not in map(str, range(1, self.version + 1)):
            known = "1" if self.version == 1 else f"1 to {self.version}"
            raise NocrekError(f"{where}: has format version {found}, and this release reads {known}; upgrade nocrek")
        return int(str(found))

    def migrate(self, values: Values, version: int) -> Values:
        """Turn values that were written in an older version into today's. What is stored stays as it is."""
        for migration in self.migrations[version - 1 :]:
            values = migration(values)
        return values


def _photos_leave_the_table(columns: Values) -> Values:
    """Version 2 keeps photos in files of their own, and gives the column `id` to the user's ids."""
    renamed = {"id": "name_key", "photo_digests": "photos"}
    return {renamed.get(name, name): column for name, column in columns.items()}


def _settings_are_retired(settings: Values) -> Values:
    """Version 3 drops the settings for photos' keys and for stopping early. Older models were tuned with no bonus."""
    retrieval, decoding = settings.get("retrieval"), settings.get("decoding")
    if not (isinstance(retrieval, dict) and isinstance(decoding, dict)):
        return settings
    return settings | {
        "retrieval": {key: value for key, value in retrieval.items() if not key.startswith("photo_")},
        "decoding": {key: value for key, value in decoding.items() if key != "stop_penalty"} | {"support_bonus": 0.0},
    }


def _records_gain_boxes(record: Values) -> Values:
    """Version 2 has boxes, and notes the model's address. Of version 1's models, only the starter's is known."""
    model = "" if record["basis"]["model_id"] == "1dfc0209acb0d50e" else "unknown"
    mentions = [mention | {"box": None} for mention in record["mentions"]]
    return record | {"basis": record["basis"] | {"model": model}, "mentions": mentions}


SHARD_MANIFEST = Format()
# Version 2 may have a grounding among its weights. Its values are those of version 1.
MODEL_SETTINGS = Format((dict, _settings_are_retired))
LEXICON = Format()
KNOWLEDGE = Format((_photos_leave_the_table, dict))  # In version 3, "Bear" may have a row beside "bear".
TRAINING_PROGRESS = Format()
SWEEP_RESULTS = Format()
LIBRARY_JOURNAL = Format((_records_gain_boxes,))
