"""Writes reference.md from the docstrings of the public Python interface."""

from collections.abc import Iterator
from pathlib import Path

import griffe

PAGE = Path(__file__).with_suffix(".md")
_RETURNED = (
    "captioning.caption.Candidate",
    "captioning.caption.Retrieved",
    "captioning.caption.Alternative",
    "vocabulary.review.Review",
    "knowledge.entry.Entry",
    "preparing.Prepared",
    "training.run.launch.TrainingResult",
    "training.sweeps.launch.SweepResult",
)
"""Classes that users get back, but need not import."""


def _text(member: griffe.Object) -> str:
    return member.docstring.value if member.docstring else ""


def _function(function: griffe.Function, name: str) -> Iterator[str]:
    parameters, kinds = [], griffe.ParameterKind
    for item in function.parameters:
        if item.kind == kinds.keyword_only and not any(text.startswith("*") for text in parameters):
            parameters.append("*")
        stars = {kinds.var_positional: "*", kinds.var_keyword: "**"}.get(item.kind, "")
        if item.name not in ("self", "cls"):
            parameters.append(stars + item.name + (f"={item.default}" if item.default and not stars else ""))
    returns = f" -> {function.returns}" if function.returns and function.name != "__init__" else ""
    yield f"```python\n{name}({', '.join(parameters)}){returns}\n```"


def _is_public(field: griffe.Attribute, owner: griffe.Object) -> bool:
    is_derived = "property" in field.labels and owner.name == "Entry"
    return field.name[0] != "_" and bool(field.annotation or field.docstring) and not is_derived


def _section(item: griffe.Object) -> Iterator[str]:
    yield f"## {item.name}"
    if isinstance(item, griffe.Function):
        yield from _function(item, item.name)
    elif "__init__" in item.functions and "dataclass" not in item.labels:
        yield from _function(item.functions["__init__"], item.name)
    yield _text(item)
    fields = [field for name, field in item.attributes.items() if _is_public(field, item)]
    rows = [f"| `{field.name}` | `{field.annotation}` | {' '.join(_text(field).split())} |" for field in fields]
    if rows:
        escaped = [row.replace(" | None`", " \\| None`") for row in rows]
        yield "\n".join(["| Attribute | Type | Meaning |", "| --- | --- | --- |", *escaped])
    for name, method in item.functions.items():
        if name[0] != "_" and "dataclass" not in item.labels:
            yield f"### {item.name}.{name}"
            yield from _function(method, name)
            yield _text(method)


def reference() -> str:
    package = griffe.load("nocrek", search_paths=[PAGE.parents[1]], allow_inspection=False)
    public = [package[str(name)].final_target for name in package.exports]
    parts = [
        "# Python reference",
        "Import these from `nocrek`. `python docs/reference.py` writes this page from their docstrings.",
    ]
    parts += [part for item in (*public, *map(package.get_member, _RETURNED)) for part in _section(item)]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
