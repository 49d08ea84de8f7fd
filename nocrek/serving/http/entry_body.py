"""Reads the body of PUT /v1/knowledge/{name}."""

from starlette.requests import Request

from nocrek.common.documents import build
from nocrek.errors import NocrekError
from nocrek.knowledge.edit import Condition, Edit
from nocrek.knowledge.entry import PHOTO_FIELDS, TEXT_FIELDS, Entry, identity
from nocrek.knowledge.fields import checked_name
from nocrek.serving.deployments.pending_edit import PendingEdit
from nocrek.serving.http.bodies import is_multipart, read_form, read_json
from nocrek.serving.http.schemas import BINARY, EntryFields, form_of, request_body

ENTRY_BODY = request_body(
    {
        "application/json": EntryFields.model_json_schema(),
        "multipart/form-data": form_of(
            EntryFields, **{key: {"type": "array", "items": BINARY} for key in PHOTO_FIELDS}
        ),
    }
)
_LISTS = [key for key, field in TEXT_FIELDS.items() if field.shape != "text"]
_LISTS += [f"{field.item}_boxes" for field in PHOTO_FIELDS.values()] + ["remove_photos"]


async def read_entry_body(name: str, request: Request, condition: Condition) -> PendingEdit:
    files, values = await read_form(request, _LISTS) if is_multipart(request) else ([], await read_json(request))
    given = build(EntryFields, values, "the body").model_dump(exclude_unset=True)
    entry = Entry.checked(name, **{key: given[key] for key in TEXT_FIELDS if given.get(key)})
    if given.get("name") is not None and identity(given["name"]) != identity(entry.name):
        raise NocrekError("the name in the body is not the one in the path; to rename, give rename_to")
    photos = {}
    for key, field in PHOTO_FIELDS.items():
        uploads = [upload for part, upload in files if _field_of(part) == key]
        entry.check_photo_count(len(uploads), key)
        boxes = [box.strip() for box in given.get(f"{field.item}_boxes") or [""] * len(uploads)]
        if len(boxes) != len(uploads):
            raise NocrekError(
                f"{field.item}_boxes needs one value for each of the {len(uploads)} {key}, empty for no box"
            )
        photos[key] = list(zip(uploads, boxes, strict=True))
    # Verdicts add up, as photos do.
    cleared = [key for key in TEXT_FIELDS if key in given and not (key == "verdicts" and entry.verdicts)]
    cleared += [key for key in photos if given.get(f"replace_{key}")]
    rename_to = checked_name(given["rename_to"], "new name") if given.get("rename_to") else ""
    return PendingEdit(Edit(entry, {}, cleared, given.get("remove_photos", []), rename_to, condition), photos)


def _field_of(part: str) -> str:
    """A file is an example, whatever its part is called, unless that is some spelling of `not_photos`."""
    spelt = part.lower().replace("-", "_")
    return next((key for key, field in PHOTO_FIELDS.items() if spelt.startswith(field.item)), "photos")
