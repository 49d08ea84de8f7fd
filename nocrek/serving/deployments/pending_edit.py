"""An edit on its way from the ingress to the actor."""

from dataclasses import dataclass, replace
from typing import Any

from nocrek.common.records import Upload
from nocrek.knowledge.edit import Edit
from nocrek.knowledge.entry import digest


@dataclass(frozen=True)
class PendingEdit:
    """An edit whose photos are not decoded yet. The actor decodes them, so that the ingress stays free."""

    texts: Edit
    """The edit without its new photos."""
    photos: dict[str, list[tuple[Upload, str]]]
    """For each of PHOTO_FIELDS, the files with their boxes."""

    def decoded(self) -> Edit:
        examples: dict[str, Any] = {
            key: [(photo, box) if box else photo for photo, box in files] for key, files in self.photos.items()
        }
        decoded = Edit.of(self.texts.entry, **examples)
        return replace(self.texts, entry=decoded.entry, photos=decoded.photos)

    def summary(self) -> object:
        """A small value that is equal for equal edits."""
        return self.texts, [[(digest(photo.data), box) for photo, box in files] for files in self.photos.values()]
