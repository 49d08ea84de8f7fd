"""The flags of `nocrek knowledge add`: one for each field of an entry."""

import argparse
from typing import TYPE_CHECKING, Any

from nocrek.errors import NocrekError
from nocrek.knowledge.entry import FIELDS, PHOTO_FIELDS, TEXT_FIELDS, Entry

if TYPE_CHECKING:
    from nocrek.knowledge.edit import Edit


class _InOrder(argparse.Action):
    """Collects photos and boxes in one list, because a box belongs to the photo before it."""

    def __call__(self, parser: Any, options: argparse.Namespace, value: Any, flag: str | None = None) -> None:
        options.examples = [*options.examples, (self.const, value)]


def add_entry_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="spelt as captions should spell it")
    in_order: dict[str, Any] = {"action": _InOrder, "dest": "examples", "default": []}
    for key, spec in FIELDS.items():
        flag = f"--{spec.item.replace('_', '-')}"
        if spec.shape == "photos":
            parser.add_argument(flag, const=key, metavar="PATH", help=f"{spec.help}, or a folder of them", **in_order)
        elif spec.shape == "words":
            parser.add_argument(flag, dest=key, action="append", default=[], metavar="WORD", help=spec.help)
        elif spec.shape == "text":
            parser.add_argument(flag, default="", metavar="|".join(spec.choices) or "TEXT", help=spec.help)
    summary = "keep only this part of the photo before it: left, top, right, bottom, in pixels or as fractions"
    parser.add_argument("--box", const="box", metavar="L,T,R,B", help=summary, **in_order)
    parser.add_argument(
        "--clear",
        action="append",
        default=[],
        type=lambda name: name.replace("-", "_"),
        choices=list(FIELDS),
        help="drop this field's old value",
    )


def edit_from(options: argparse.Namespace) -> "Edit":
    from nocrek.knowledge.edit import Edit
    from nocrek.photos.files import photos_at

    entry = Entry.checked(options.name, **{key: getattr(options, key, ()) for key in TEXT_FIELDS})
    photos: dict[str, Any] = {key: [] for key in PHOTO_FIELDS}
    open_to_a_box = None
    for key, value in options.examples:
        if key != "box":
            found = photos_at(value)
            photos[key] += found
            open_to_a_box = photos[key] if len(found) == 1 else None
        elif open_to_a_box:
            open_to_a_box[-1], open_to_a_box = (open_to_a_box[-1], value), None
        else:
            raise NocrekError("each --box must follow a --photo or --not-photo that names one file")
    return Edit.of(entry, cleared=options.clear, **photos)
