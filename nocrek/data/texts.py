"""Captions that have no photos. Their shards hold one text embedding for each group, in place of regions."""

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from nocrek.common.storage import Location
from nocrek.data.captions.folders import find_captions
from nocrek.data.captions.layouts import has_unique_ids, read_file
from nocrek.data.captions.photo import AnnotatedPhoto
from nocrek.errors import NocrekError
from nocrek.language.words import split_words
from nocrek.vision.extractors import Extractor
from nocrek.vision.siglip import Siglip
from nocrek.vision.spec import ExtractorSpec

TEXT_SPLIT = "text"
_PREPROCESSING = "captions-joined"


def read_texts(source: Location) -> list[AnnotatedPhoto]:
    """Read groups of captions. A group is what a file says of one photo, or else one row or line."""
    source = find_captions(source)
    if source.is_folder():
        raise NocrekError(f"{source}: is a folder; name the file with the captions")
    groups, _ = read_file(source, names_photos=False)
    if not has_unique_ids(groups):
        raise NocrekError(f"{source}: two photos have the same id")
    worded = (
        AnnotatedPhoto(group.id, "", list(filter(split_words, group.captions)), split=group.split) for group in groups
    )
    if not (found := [group for group in worded if group.captions]):
        raise NocrekError(f"{source}: holds no captions")
    return found


def text_spec(spec: ExtractorSpec) -> ExtractorSpec:
    """Describe the embeddings of captions that go with these features of photos."""
    if spec.kind != ExtractorSpec.kind:
        raise NocrekError(f"captions without photos need SigLIP's grid cells, and not {spec}")
    return replace(spec, preprocessing=_PREPROCESSING, grids=(1,))


def is_text(spec: ExtractorSpec) -> bool:
    return spec.preprocessing == _PREPROCESSING


def embed_captions(extractor: Extractor, groups: Sequence[Sequence[str]]) -> Tensor:
    """Embed each group of captions as one text, giving (groups, width) in fp16."""
    assert isinstance(extractor, Siglip)
    return extractor.texts([" ".join(group) for group in groups])
