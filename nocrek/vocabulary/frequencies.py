"""How common names are in English, on the Zipf scale.

They are kept, because wordfreq takes 0.4 s to load, and as long again for each 25,000 names.
"""

import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path

_SHIPPED = Path(__file__).with_name("default_frequencies.json")


def _looked_up(name: str) -> float:
    from wordfreq import zipf_frequency

    return float(zipf_frequency(name, "en"))


@cache
def shipped_frequencies() -> dict[str, float]:
    """Those of the default vocabulary's names."""
    return dict(json.loads(_SHIPPED.read_bytes()))


def frequency_of(name: str) -> float:
    shipped = shipped_frequencies()
    return shipped[name] if name in shipped else _looked_up(name)


def ship_frequencies(names: Iterable[str]) -> None:
    _SHIPPED.write_text(json.dumps({name: _looked_up(name) for name in names}) + "\n", "utf-8")
