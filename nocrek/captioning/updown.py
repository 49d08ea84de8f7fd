"""Online Vocabulary Expansion: tags become constraints, and a novel word has a token only where one asks for it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from nocrek.captioning.caption import Caption
from nocrek.captioning.constraints import Constraints
from nocrek.captioning.options import MAX_CONSTRAINTS
from nocrek.captioning.search import Brief, Found, in_groups, search
from nocrek.decoding.preferences import with_preferences
from nocrek.errors import NocrekError
from nocrek.knowledge.entry import Entry
from nocrek.language.words import split_words
from nocrek.models.bundle import Model
from nocrek.models.updown import UpDownDecoder
from nocrek.vocabulary.naming import wording_of


@dataclass
class _Plan:
    entries: list[Entry]
    """The known classes, then the novel entries."""
    keys: list[Tensor] = field(default_factory=list)
    """Of the novel ones."""
    token_pairs: list[tuple[int, int]] = field(default_factory=list)
    forced: list[str] = field(default_factory=list)


@torch.no_grad()
def generate(model: Model, regions: Tensor, tags: Sequence[Sequence[str]], constraints: Constraints) -> list[Caption]:
    """Caption regions (photos, regions, width). `tags` has each photo's objects by class, most prominent first."""
    known = [Entry(name, plural=plural) for name, plural in model.network.config.classes]
    words = len(model.lexicon.words)
    forms = [form for entry in known for form in entry.forms]
    class_tokens = {form: words + place for place, form in reversed(list(enumerate(forms)))}

    def add(plan: _Plan, entry: Entry, key: Tensor, allowed: tuple[int, int]) -> None:
        first = words + 2 * len(plan.entries)
        plan.entries.append(entry)
        plan.keys.append(key)
        plan.token_pairs.append((first + allowed[0], first + allowed[1]))

    def plan_for(own: Sequence[str]) -> _Plan:
        plan = _Plan(list(known), forced=list(constraints.required))
        for token in constraints.word_tokens:
            plan.token_pairs.append((class_tokens.get((model.lexicon.words[token],), token),) * 2)
        for item in constraints.entries:
            form = item.spelt.forms[item.plural]
            if own_token := class_tokens.get(form) if known else model.lexicon.ids.get(" ".join(form)):
                plan.token_pairs.append((own_token, own_token))
            elif known:
                add(plan, item.spelt, item.segment.keys.token[0].float(), (item.plural, item.plural))
            else:
                raise NocrekError(f"plain UpDown has no converters, so it can't learn to say {item.spelt.name!r}")
        room = min(model.settings.decoding.tag_constraints, MAX_CONSTRAINTS - len(plan.forced))
        for row, instances in _novel(own, constraints, set(forms))[:room] if known and constraints.may_force else ():
            segment, place = constraints.vocabulary.locate(row)
            plural = instances > 1 and model.settings.decoding.plural_tags
            add(plan, segment.entries[place], segment.keys.token[place].float(), (0, plural))
            plan.forced.append(segment.entries[place].name)
        return plan

    def search_group(group: list[int]) -> list[Found]:
        some = [plans[photo] for photo in group]
        keys = [torch.stack(plan.keys) for plan in some if plan.keys]
        novel = torch.stack(keys) if keys else regions.new_zeros(len(some), 0, 1)
        no_bonus = regions.new_zeros(len(some), len(some[0].entries))
        decoder = UpDownDecoder(model.network, regions[group], novel)
        step = with_preferences(decoder, model.lexicon, no_bonus, model.settings.decoding, normalised=False)
        briefs = [Brief(tuple(map(wording_of, plan.entries)), tuple(plan.token_pairs)) for plan in some]
        return search(model, step, briefs, constraints, regions.device)

    plans = [plan_for(own) for own in tags]
    found = in_groups([len(plan.token_pairs) for plan in plans], search_group)
    version = constraints.vocabulary.version
    return [
        Caption(best.text, (), tuple(plan.forced), version, alternatives=alternatives)
        for (best, alternatives), plan in zip(found, plans, strict=True)
    ]


def _novel(tags: Sequence[str], constraints: Constraints, known: set[tuple[str, ...]]) -> list[tuple[int, int]]:
    """List (row, instances) for each usable entry that the tags name and the model has no class for."""
    vocabulary = constraints.vocabulary
    instances = Counter(vocabulary.find(tag) for tag in tags if split_words(tag) not in known)

    def allowed(row: int) -> bool:
        segment, place = vocabulary.locate(row)
        wanted = row not in constraints.excluded and (constraints.subset is None or row in constraints.subset)
        return wanted and bool(segment.keys.text_offset[place].isfinite()) and segment.forms[place][0] not in known

    return [(row, count) for row, count in instances.items() if row is not None and allowed(row)]
