"""Reads and changes the properties of an XMP document, and leaves all else in it as it is."""

from collections.abc import Collection, Sequence
from copy import deepcopy
from typing import Any

from lxml import etree

from nocrek.errors import NocrekError

NAMESPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "acdsee": "http://ns.acdsee.com/iptc/1.0/",
    "crs": "http://ns.adobe.com/camera-raw-settings/1.0/",
    "darktable": "http://darktable.sf.net/",
    "dc": "http://purl.org/dc/elements/1.1/",
    "digiKam": "http://www.digikam.org/ns/1.0/",
    "exif": "http://ns.adobe.com/exif/1.0/",
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "MicrosoftPhoto": "http://ns.microsoft.com/photo/1.0/",
    "mwg-rs": "http://www.metadataworkinggroup.com/schemas/regions/",
    "nocrek": "urn:nocrek:xmp:1/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "stArea": "http://ns.adobe.com/xmp/sType/Area#",
    "stDim": "http://ns.adobe.com/xap/1.0/sType/Dimensions#",
    "tiff": "http://ns.adobe.com/tiff/1.0/",
    "xmp": "http://ns.adobe.com/xap/1.0/",
}
_PREFIXES = {namespace: prefix for prefix, namespace in NAMESPACES.items()}
_EMPTY = f"""<?xml version="1.0" encoding="UTF-8"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{NAMESPACES["rdf"]}"/></x:xmpmeta>""".encode()
_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"


def tag(name: str) -> str:
    """Spell "dc:title" as lxml does. A name that is spelled so already stays."""
    prefix, _, local = name.partition(":")
    return name if name.startswith("{") else f"{{{NAMESPACES[prefix]}}}{local}"


def add_element(parent: Any, name: str) -> Any:
    prefix = name.partition(":")[0]
    return etree.SubElement(parent, tag(name), nsmap={prefix: NAMESPACES[prefix]})


class Document:
    """A property may be an attribute or an element, in any rdf:Description. Empty data gives a new document."""

    def __init__(self, data: bytes = b"") -> None:
        data = data if data.strip() else _EMPTY
        try:
            # darktable's masks exceed the parser's usual limit on one value.
            root = etree.fromstring(data, etree.XMLParser(resolve_entities=False, huge_tree=True))
        except etree.XMLSyntaxError as error:
            raise NocrekError(f"not valid XML: {error.msg}") from error
        self._tree = root.getroottree()
        self._rdf: Any = next(root.iter(tag("rdf:RDF")), None)
        if self._rdf is None or self._tree.docinfo.doctype:
            raise NocrekError("not XMP: it has a DOCTYPE or no rdf:RDF element")
        self._declared = data.startswith(b"<?xml ")

    def descriptions(self) -> list[Any]:
        return list(self._rdf.iterchildren(tag("rdf:Description")))

    def names(self) -> list[str]:
        """The names of all properties. Those of an unknown namespace are spelled as lxml does."""
        names = []
        for description in self.descriptions():
            for full in [*description.attrib, *(child.tag for child in description.iterchildren(etree.Element))]:
                name = etree.QName(full)
                if name.namespace not in (None, NAMESPACES["rdf"], etree.QName(_LANGUAGE).namespace):
                    prefix = _PREFIXES.get(name.namespace)
                    names.append(f"{prefix}:{name.localname}" if prefix else full)
        return list(dict.fromkeys(names))

    def elements(self, name: str) -> list[Any]:
        return [element for description in self.descriptions() for element in description.iterchildren(tag(name))]

    def values(self, name: str) -> list[str]:
        """All texts in a property, at any depth. That of the default language comes first."""
        texts = [description.get(tag(name), "") for description in self.descriptions()]
        for node in (node for element in self.elements(name) for node in element.iter(etree.Element)):
            texts.insert(0 if node.get(_LANGUAGE) == "x-default" else len(texts), node.text or "")
            texts += [text for key, text in node.items() if key not in (_LANGUAGE, tag("rdf:parseType"))]
        return [text.strip() for text in texts if text.strip()]

    def text(self, name: str) -> str:
        return next(iter(self.values(name)), "")

    def clear(self, name: str) -> None:
        for description in self.descriptions():
            description.attrib.pop(tag(name), None)
        for element in self.elements(name):
            element.getparent().remove(element)

    def _first_description(self) -> Any:
        if not self.descriptions():
            etree.SubElement(self._rdf, tag("rdf:Description"), {tag("rdf:about"): ""}).text = "\n"
        return self.descriptions()[0]

    def new(self, name: str) -> Any:
        """Replace a property by an empty element, and return that."""
        self.clear(name)
        element = add_element(self._first_description(), name)
        element.tail = "\n"
        return element

    def copy(self, source: "Document", name: str) -> None:
        """Replace a property by that of `source`."""
        self.clear(name)
        for description in source.descriptions():
            if (element := description.find(tag(name))) is None and tag(name) in description.attrib:
                prefixes = {prefix: uri for prefix, uri in description.nsmap.items() if f"{{{uri}}}" in tag(name)}
                element = etree.Element(tag(name), nsmap=prefixes)
                element.text, element.tail = description.get(tag(name)), "\n"
            if element is not None:
                self._first_description().append(deepcopy(element))
                return

    def set_text(self, name: str, text: str) -> None:
        if not text:
            self.clear(name)
        elif self.values(name) != [text]:
            self.new(name).text = text

    def set_list(self, name: str, items: Sequence[str]) -> None:
        if self.values(name) != list(items):
            self.clear(name)
            self.change_list(name, [], items, "rdf:Seq")

    def change_list(self, name: str, removed: Collection[str], added: Sequence[str], kind: str = "rdf:Bag") -> None:
        """Remove items, and add those that it lacks. The others keep their order and their attributes."""
        values = self.values(name)
        added = [text for text in dict.fromkeys(added) if text and (text not in values or text in removed)]
        if not added and not any(text in removed for text in values):
            return
        first = next((item for element in self.elements(name) for item in element.iter(tag("rdf:li"))), None)
        if first is not None and values:
            container = first.getparent()
        else:
            added = [*(text for text in values if text not in removed), *added]
            container = add_element(self.new(name), kind)
        for item in container.findall(tag("rdf:li")):
            if (item.text or "").strip() in removed:
                container.remove(item)
        for text in added:
            item = add_element(container, "rdf:li")
            item.text = text
            if container.tag == tag("rdf:Alt"):
                item.set(_LANGUAGE, "x-default")
                container.insert(0, item)  # The default language comes first.
        if not self.values(name):
            self.clear(name)

    def to_bytes(self) -> bytes:
        return bytes(etree.tostring(self._tree, encoding="UTF-8", xml_declaration=self._declared)) + b"\n"
