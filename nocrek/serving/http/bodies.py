"""Files and fields from a request's body. Nothing here opens a path or an address that the request names."""

from collections.abc import Collection
from typing import Any

from starlette.requests import Request

from nocrek.common.records import Upload, parse_json, read_text
from nocrek.errors import NocrekError, TooLarge

_MAX_PARTS = 2000
_MAX_JSON_BYTES, _MAX_JSON_VALUES = 1 << 20, 10_000
_LONGEST_LABEL = 255


def is_multipart(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith("multipart/form-data")


async def read_form(request: Request, lists: Collection[str] = ()) -> tuple[list[tuple[str, Upload]], dict[str, Any]]:
    """Return a form's files with the names of their parts, and its text fields. Only those in `lists` may repeat."""
    files: list[tuple[str, Upload]] = []
    fields: dict[str, Any] = {}
    async with request.form(max_files=_MAX_PARTS, max_fields=_MAX_PARTS) as form:
        for key, part in form.multi_items():
            if not isinstance(part, str):
                if part.filename or part.size:  # A browser sends an unused file input as an empty part.
                    files.append((key, Upload((part.filename or key)[:_LONGEST_LABEL], await part.read())))
            elif key in lists:  # Empty values are dropped, but an empty box keeps its file's place.
                fields.setdefault(key, []).extend([part] if part.strip() or key.endswith("_boxes") else [])
            elif key in fields:
                raise NocrekError(f"the field {key[:50]!r} is given twice")
            else:
                fields[key] = part
    return files, fields


async def read_one_file(request: Request, what: str, lists: Collection[str] = ()) -> tuple[Upload, dict[str, Any]]:
    """Return the only file of a form, and the form's fields. A body that is no form is itself the file."""
    if not is_multipart(request):
        return Upload("the body", await request.body()), {}
    files, fields = await read_form(request, lists)
    if len(files) != 1:
        raise NocrekError(f"the form must hold one {what} as a file, and holds {len(files)}")
    return files[0][1], fields


async def read_json(request: Request) -> Any:
    """Parse the body as JSON whatever its Content-Type, since `curl -d` labels JSON as a form."""
    data = b""
    async for chunk in request.stream():
        data += chunk
        # Validation reports each bad value, at a cost of kilobytes.
        if len(data) > _MAX_JSON_BYTES or data.count(b",") > _MAX_JSON_VALUES:
            raise TooLarge(f"the JSON is past the limit of {_MAX_JSON_BYTES >> 20} MB or {_MAX_JSON_VALUES:,} values")
    text = read_text(body := Upload("the body", data))
    return parse_json(text, body) if text.strip() else {}
