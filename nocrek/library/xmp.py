"""Puts a caption and its names into an XMP document, and leaves all that others wrote as it is.

The document itself notes what came from nocrek, so that a later run can replace exactly that.
"""

from collections.abc import Sequence
from typing import Any

from lxml import etree

from nocrek.errors import NocrekError

NAMESPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "nocrek": "urn:nocrek:xmp:1/",
}
_EMPTY = f"""<?xml version="1.0" encoding="UTF-8"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{NAMESPACES["rdf"]}"/></x:xmpmeta>""".encode()
_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"


def _tag(name: str) -> str:
    prefix, _, local = name.partition(":")
    return f"{{{NAMESPACES[prefix]}}}{local}"


class _Document:
    """An XMP document's top-level properties. Each may be an attribute or an element, in any rdf:Description."""

    def __init__(self, data: bytes) -> None:
        try:
            # darktable's masks exceed the parser's usual limit on one value.
            root = etree.fromstring(data, etree.XMLParser(resolve_entities=False, huge_tree=True))
        except etree.XMLSyntaxError as error:
            raise NocrekError(f"not valid XML: {error.msg}") from error
        self._tree = root.getroottree()
        self._rdf: Any = next(root.iter(_tag("rdf:RDF")), None)
        if self._rdf is None or self._tree.docinfo.doctype:
            raise NocrekError("not XMP: it has a DOCTYPE or no rdf:RDF element")
        self._declared = data.startswith(b"<?xml ")

    def _nodes(self, name: str) -> list[Any]:
        """The attributes, simple elements and list items that hold the property's values."""
        own = f"rdf:Description/{name}"
        return list(self._rdf.xpath(f"rdf:Description/@{name} | {own}[not(*)] | {own}/*/rdf:li", namespaces=NAMESPACES))

    def values(self, name: str) -> list[str]:
        texts = (node if isinstance(node, str) else "".join(node.itertext()) for node in self._nodes(name))
        return [str(text).strip() for text in texts if text.strip()]

    def clear(self, name: str) -> None:
        for description in self._rdf.iterfind(_tag("rdf:Description")):
            description.attrib.pop(_tag(name), None)
            for element in description.findall(_tag(name)):
                description.remove(element)

    def _new(self, name: str) -> Any:
        if (description := self._rdf.find(_tag("rdf:Description"))) is None:
            description = etree.SubElement(self._rdf, _tag("rdf:Description"), {_tag("rdf:about"): ""}, NAMESPACES)
        prefix = name.partition(":")[0]
        element = etree.SubElement(description, _tag(name), nsmap={prefix: NAMESPACES[prefix]})
        element.tail = "\n"
        return element

    def set_text(self, name: str, text: str) -> None:
        self.clear(name)
        self._new(name).text = text

    def change_list(self, name: str, removed: Sequence[str], added: Sequence[str], kind: str = "rdf:Bag") -> None:
        """Remove and add items. The others keep their order and their attributes."""
        container = next(iter(self._rdf.xpath(f"rdf:Description/{name}/*[rdf:li]", namespaces=NAMESPACES)), None)
        if container is None or not self.values(name):
            if not (removed or added):
                return
            added = [*(text for text in self.values(name) if text not in removed), *added]
            self.clear(name)
            container = etree.SubElement(self._new(name), _tag(kind))
        for item in container.findall(_tag("rdf:li")):
            if (item.text or "").strip() in removed:
                container.remove(item)
        for place, text in enumerate(added):
            item = etree.SubElement(container, _tag("rdf:li"))
            item.text = text
            if container.tag == _tag("rdf:Alt"):
                item.set(_LANGUAGE, "x-default")
                container.insert(place, item)  # The default language comes first.
        if not self.values(name):
            self.clear(name)

    def default_text(self, name: str) -> str:
        """Of a text in several languages, the one that programs show."""
        nodes = [node for node in self._nodes(name) if not isinstance(node, str) and node.get(_LANGUAGE) == "x-default"]
        return ((nodes[0].text or "").strip() if nodes else "") or next(iter(self.values(name)), "")

    def to_bytes(self) -> bytes:
        return bytes(etree.tostring(self._tree, encoding="UTF-8", xml_declaration=self._declared)) + b"\n"


def with_caption(existing: bytes, caption: str, names: Sequence[str]) -> tuple[bytes | None, bool]:
    """Return the document with this caption and these names, or None if it has been given them already.

    The second value says whether it has a description of someone else's, which is kept in place of the caption.
    """
    document = _Document(existing if existing.strip() else _EMPTY)
    last_caption, last_names = document.values("nocrek:Caption"), document.values("nocrek:Names")
    description = document.default_text("dc:description")
    is_theirs = bool(description) and description not in (*last_caption, caption)
    if (last_caption, last_names) == ([caption], list(names)):
        return None, is_theirs
    try:
        if not description or description in last_caption:
            document.change_list("dc:description", [description], [caption], "rdf:Alt")
        document.set_text("nocrek:Caption", caption)
        _set_keywords(document, names, last_names)
    except ValueError as error:
        raise NocrekError("the caption has a character that XML can't hold") from error
    return document.to_bytes(), is_theirs


def _set_keywords(document: _Document, names: Sequence[str], last_names: Sequence[str]) -> None:
    keywords, ours = document.values("dc:subject"), document.values("nocrek:AddedKeywords")
    removed = [name for name in ours if name not in names]
    # A name that was given last time and is no keyword has been deleted by the user, and stays so.
    added = [name for name in names if name not in keywords and name not in last_names]
    # Immich reads no dc:subject, but this list. darktable prefers it, so it must hide no keyword of the user's.
    hierarchy = document.values("lr:hierarchicalSubject")
    if set(keywords) <= set(ours) and set(hierarchy) <= set(map(_one_level, ours)):
        document.change_list("lr:hierarchicalSubject", [], [_one_level(name) for name in added])
    document.change_list("lr:hierarchicalSubject", [_one_level(name) for name in removed], [])
    document.change_list("dc:subject", removed, added)
    document.change_list("nocrek:AddedKeywords", removed, [name for name in added if name not in ours])
    document.change_list("nocrek:Names", last_names, names, "rdf:Seq")


def _one_level(name: str) -> str:
    return name.replace("|", "¦")  # In a hierarchy, a bar would start another level.
