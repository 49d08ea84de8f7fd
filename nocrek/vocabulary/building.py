"""Builds a segment from embedded entries: their keys, their appearances, and the nouns of their kinds."""

from collections.abc import Mapping, Sequence
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from nocrek.knowledge.entry import Entry
from nocrek.models.bundle import Model
from nocrek.recognition.appearance import Appearance, Individual
from nocrek.recognition.roles import role_of
from nocrek.recognition.whitening import whitening_for
from nocrek.vision.spec import ExtractorSpec
from nocrek.vocabulary.embedding import EmbeddedEntries, default_words, views_key
from nocrek.vocabulary.frequencies import frequency_of
from nocrek.vocabulary.scorers import scorer_for
from nocrek.vocabulary.segment import Segment

_CPU = torch.device("cpu")
_MOST_NOUNS = 5
# A further noun is another word for the thing if it scores nearly as well as the best, or is related and scores well.
# The others name the surroundings, which a caption may still say.
_NEAR_TIE, _RELATED_POINTS, _RELATED_COSINE = 1.0, 1.0, 0.3
# For each network that is loaded, the default vocabulary as its model sees it.
_DEFAULT_NOUNS: WeakKeyDictionary[torch.nn.Module, Segment] = WeakKeyDictionary()


def build_segment(embedded: EmbeddedEntries, model: Model, device: torch.device) -> Segment:
    lexicon, forms = model.lexicon, tuple(entry.forms for entry in embedded.entries)
    known = embedded.frequencies
    facts = [
        [known[entry.name] if entry.name in known else frequency_of(entry.name) for entry in embedded.entries],
        [lexicon.knows(singular[-1:]) for singular, _ in forms],
        [lexicon.knows(singular) or lexicon.knows(plural) for singular, plural in forms],
    ]
    keys = scorer_for(model.settings.keys).keys(
        model,
        (embedded.names.to(device), embedded.definitions.to(device), embedded.photos.to(device)),
        torch.tensor(facts, dtype=torch.float32, device=device),
    )
    roots, taught = torch.zeros(len(forms), 2, 3, device=device), (~keys.new).nonzero()[:, 0].tolist()
    roots[taught] = roots.new_tensor([lexicon.roots(forms[row]) for row in taught]).view(-1, 2, 3)
    appearances = _appearances(embedded, model)
    kinds = _kinds(embedded, appearances, model)
    return Segment(embedded.entries, forms, keys, roots[..., :2].long(), roots[..., 2], appearances, kinds)


def _individual(embedded: EmbeddedEntries, entry: Entry) -> Individual | None:
    examples, others = (
        [views for photo in photos if (views := embedded.views.get(views_key(photo, entry)))]
        for photos in (entry.photos, entry.not_photos)
    )
    return Individual.learn(examples, others) if examples else None


def _appearances(embedded: EmbeddedEntries, model: Model) -> dict[int, Appearance]:
    def means(photos: Sequence[str]) -> Tensor:
        found = [embedded.cells[key].float().mean(0) for key in photos if key in embedded.cells]
        return torch.stack(found) if found else torch.empty(0, embedded.photos.shape[1])

    entries = dict(enumerate(embedded.entries if embedded.cells else ()))
    wholes = {row: found for row, entry in entries.items() if len(found := means(entry.photos))}
    if not wholes:
        return {}
    individuals = {row: _individual(embedded, entries[row]) for row in wholes}
    crops = wholes | {row: thing.siglip for row, thing in individuals.items() if thing}
    # With no kind given, a crop is only a guess, and can't say what the photos are of.
    nouns = nouns_for(torch.stack([(crops if entries[row].kind else wholes)[row].mean(0) for row in wholes]), model)
    appearances, whiten = {}, whitening_for(model)
    for row, words in zip(wholes, nouns, strict=True):
        others = whiten(means(entries[row].not_photos)).half()
        read = tuple(key for key in entries[row].photos if key in embedded.cells)
        if role_of(entries[row], words).is_individual:
            ids = tuple(key for key in read if views_key(key, entries[row]) in embedded.views) or read
            appearances[row] = Appearance(whiten(crops[row]).half(), others, "object", words, individuals[row], ids)
        else:
            appearances[row] = Appearance(whiten(wholes[row]).half(), others, "class", words, photos=read)
    return appearances


def _kinds(embedded: EmbeddedEntries, appearances: Mapping[int, Appearance], model: Model) -> dict[int, Segment]:
    """Make the segment of each row's kind: the one that it gives, or else the one that its photos suggest."""
    given, inferred = _given_kinds(embedded, model), dict[str, Segment]()
    kinds = {row: given[entry.kind] for row, entry in enumerate(embedded.entries) if entry.kind in given}
    for row, look in appearances.items():
        if look.nouns and not embedded.entries[row].kind:
            nouns, noun = _default_nouns(model), look.nouns[0]
            kinds[row] = inferred.setdefault(noun, nouns.only([nouns.by_identity[noun]]))
    return kinds


def _given_kinds(embedded: EmbeddedEntries, model: Model) -> dict[str, Segment]:
    readable = {kind: vector for kind, vector in embedded.kinds.items() if vector.any()}
    if not readable:
        return {}
    names = torch.stack(list(readable.values())).float()
    entries, nothing = tuple(Entry(kind).over() for kind in readable), torch.zeros_like(names)
    together = build_segment(EmbeddedEntries(embedded.version, entries, names, nothing, nothing), model, _CPU)
    return {kind: together.only([row]) for row, kind in enumerate(readable)}


def _default_nouns(model: Model) -> Segment:
    if model.network not in _DEFAULT_NOUNS:
        _DEFAULT_NOUNS[model.network] = build_segment(default_words(), model, _CPU)
    return _DEFAULT_NOUNS[model.network]


@torch.no_grad()
def nouns_for(things: Tensor, model: Model) -> list[tuple[str, ...]]:
    """List the default vocabulary's words for each of the things (things, width), the best first.

    The words' keys ship for the default checkpoint only. With another, no word is found.
    """
    spec = model.settings.extractor
    if spec.space != ExtractorSpec().space:
        return [()] * len(things)
    device, nouns = next(model.network.parameters()).device, _default_nouns(model)
    regions = normalize(things.to(device, torch.float32), dim=-1)[:, None].expand(-1, spec.regions, -1)
    if spec.has_boxes:
        regions = pad(pad(regions, (0, 2)), (0, 4), value=1)  # Each box is the whole photo.
    features, keys = model.network.region_features(regions), nouns.to(device).keys
    points, rows = scorer_for(model.settings.keys).score(model, regions, features, keys).topk(_MOST_NOUNS)
    related = torch.linalg.vecdot(keys.token[rows].float(), keys.token[rows[:, :1]].float()) > _RELATED_COSINE
    kept = (points > points[:, :1] - _NEAR_TIE) | (related & (points > _RELATED_POINTS))
    return [
        tuple(nouns.entries[row].name for row in best[keep].tolist()) for best, keep in zip(rows, kept, strict=True)
    ]
