"""Online Vocabulary Expansion: tags become constraints, and a novel word has a token only where one asks for it."""

from collections import Counter
from collections.abc import Sequence

import torch

from nocrek.captioning.caption import Detection
from nocrek.captioning.constraints import Constraints
from nocrek.captioning.options import MAX_CONSTRAINTS
from nocrek.captioning.plan import Batch, Draft, Plan, Slot, wording_of
from nocrek.captioning.search import Brief, in_groups, search
from nocrek.decoding.preferences import with_preferences
from nocrek.errors import NocrekError
from nocrek.knowledge.entry import Entry
from nocrek.language.words import Phrase, split_words
from nocrek.models.bundle import Model
from nocrek.models.updown import UpDownDecoder
from nocrek.recognition.roles import role_of
from nocrek.vision.photo import WHOLE


class _Classes:
    """The classes that a model was trained with. Their tokens follow the words', and novel entries' follow theirs."""

    def __init__(self, model: Model) -> None:
        self._lexicon = model.lexicon
        self.entries = [Entry(name, plural=plural) for name, plural in model.network.config.classes]
        forms = list(enumerate((form for entry in self.entries for form in entry.forms), len(model.lexicon.words)))
        self.tokens = {form: token for token, form in reversed(forms)}

    def token_of(self, form: Phrase) -> int | None:
        """Return the token by which the model says these words with no converter, if it has one."""
        return self.tokens.get(form) if self.entries else self._lexicon.ids.get(" ".join(form))


class UpDownFamily:
    title = "UpDown"
    takes_tags = True

    def plan(self, batch: Batch) -> list[Plan]:
        """Give a slot to each required entry and novel tag that the model has no token for."""
        model, constraints = batch.model, batch.constraints
        classes, decoding, required, plans = _Classes(model), model.settings.decoding, [], []
        for item in constraints.entries:
            if classes.token_of(item.spelt.forms[item.plural]):
                continue
            if not classes.entries:
                raise NocrekError(f"plain UpDown has no converters, so it can't learn to say {item.spelt.name!r}")
            told = None if item.row is None else _told(item.segment.entries[0])
            form = item.plural, item.plural
            required.append(Slot(wording_of(item.spelt), item.segment, 0, must_say=form, detection=told, found=False))
        room = min(decoding.tag_constraints, MAX_CONSTRAINTS - len(constraints.required))
        for photo in batch.photos:
            plans.append(plan := Plan(list(required), list(constraints.required)))
            tags = photo.tags if constraints.tags is None else constraints.tags
            for row, count in _novel(tags, constraints, classes)[:room] if constraints.may_force else ():
                entry, forms = constraints.vocabulary.entry(row), (0, count > 1 and decoding.plural_tags)
                segment, place = constraints.vocabulary.locate(row)
                plan.slots.append(Slot(wording_of(entry), segment, place, must_say=forms, detection=_told(entry)))
                plan.forced.append(entry.name)
        return plans

    def write(self, batch: Batch, plans: Sequence[Plan]) -> list[Draft]:
        model, regions, constraints = batch.model, batch.regions, batch.constraints
        classes, words = _Classes(model), model.lexicon.words
        known = [classes.tokens.get((words[token],), token) for token in constraints.word_tokens]
        known += filter(None, (classes.token_of(item.spelt.forms[item.plural]) for item in constraints.entries))
        wordings = tuple(map(wording_of, classes.entries))

        def search_group(group: list[int]) -> list[Draft]:
            slots = [plans[photo].slots for photo in group]
            keys = [torch.stack([slot.segment.keys.token[slot.row].float() for slot in some]) for some in slots if some]
            novel = torch.stack(keys) if keys else regions.new_zeros(len(group), 0, 1)
            no_bonus = regions.new_zeros(len(group), len(wordings) + len(slots[0]))
            decoder = UpDownDecoder(model.network, regions[group], novel)
            step = with_preferences(decoder, model.lexicon, no_bonus, model.settings.decoding, normalised=False)
            briefs = [Brief.of(plans[photo], len(words), known, wordings) for photo in group]
            return search(model, step, briefs, constraints, regions.device)

        return in_groups([len(plan.slots) for plan in plans], search_group)


def _told(entry: Entry) -> Detection | None:
    """This family does not look for names: it takes a tag's word that the thing is there."""
    return Detection(entry.name, entry.id, entry.kind, 1.0, WHOLE) if role_of(entry).is_users else None


def _novel(tags: Sequence[str], constraints: Constraints, classes: _Classes) -> list[tuple[int, int]]:
    """List (row, instances) for each usable entry that the tags name and the model has no class for."""
    vocabulary, known = constraints.vocabulary, classes.tokens
    instances = Counter(vocabulary.find(tag) for tag in tags if known and split_words(tag) not in known)

    def allowed(row: int) -> bool:
        segment, place = vocabulary.locate(row)
        wanted = row not in constraints.excluded and (constraints.subset is None or row in constraints.subset)
        return wanted and bool(segment.keys.text_offset[place].isfinite()) and segment.forms[place][0] not in known

    return [(row, count) for row, count in instances.items() if row is not None and allowed(row)]
