"""One version of the knowledge, made ready for one model."""

from collections.abc import Iterable
from functools import cached_property

import torch
from torch import Tensor
from wordfreq import zipf_frequency

from nocrek.knowledge.entry import Entry, identity
from nocrek.knowledge.keys import Snapshot
from nocrek.models.bundle import Model
from nocrek.models.retrieval import calibrate, score_entries
from nocrek.words import Phrase, find_phrases, number_forms, split_words


class Names:
    """Finds entries by any of their spellings."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._rows: dict[Phrase, list[int]] = {}
        entries = list(entries)
        spelt = [(row, set(entry.forms)) for row, entry in enumerate(entries)]
        # After all names, so that an entry's own name comes before another's synonym.
        spelt += [(row, number_forms(text)) for row, entry in enumerate(entries) for text in entry.synonyms]
        for row, phrases in spelt:
            for phrase in phrases:
                self._rows.setdefault(phrase, []).append(row)
        self._longest = max(map(len, self._rows), default=0)

    def rows_of(self, phrase: Phrase) -> list[int]:
        return self._rows.get(phrase, [])

    def mentioned(self, texts: Iterable[str]) -> list[int]:
        """The distinct entries that the texts name, in order of appearance."""
        found = (match for text in texts for match in find_phrases(split_words(text), self._rows, self._longest))
        return list(dict.fromkeys(self._rows[phrase][0] for _, phrase in found))


class Index:
    def __init__(self, snapshot: Snapshot, model: Model, device: torch.device) -> None:
        self.version, self.entries = snapshot.version, snapshot.entries
        self.forms = [entry.forms for entry in self.entries]
        self.calibration = model.calibration.to(device)
        self._model = model
        facts = [
            (zipf_frequency(entry.name, "en"), model.lexicon.knows(forms[0][-1:]), any(map(model.lexicon.knows, forms)))
            for entry, forms in zip(self.entries, self.forms, strict=True)
        ]
        self.keys = calibrate(
            (snapshot.names.to(device), snapshot.definitions.to(device), snapshot.photos.to(device)),
            torch.tensor(facts, dtype=torch.float32, device=device).view(-1, 3).T,
            self.calibration,
            model.settings.retrieval,
        )
        roots = torch.tensor([model.lexicon.roots(forms) for forms in self.forms], device=device).view(-1, 2, 3)
        self.root_words, self.root_priors = roots[..., :2].long(), roots[..., 2]

    @cached_property
    def names(self) -> Names:
        return Names(self.entries)

    def find(self, word: str) -> int | None:
        """The entry with this name; else the one with this plural or synonym."""
        exact = (row for row, entry in enumerate(self.entries) if identity(entry.name) == identity(word))
        return next(exact, next(iter(self.names.rows_of(split_words(word))), None))

    def scores(self, regions: Tensor, features: Tensor) -> Tensor:
        """(photos, entries), from the frozen regions and step 1's features."""
        model = self._model
        config = model.settings.retrieval
        return score_entries(regions, features, model.network.no_object, self.keys, self.calibration, config)
