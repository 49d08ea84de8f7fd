"""The TSV files of bottom-up attention (6 columns) and of LXMERT (10)."""

from collections.abc import Iterator

import numpy as np

from nocrek.common.records import read_text
from nocrek.common.storage import Location
from nocrek.data.captions.photo import key_of
from nocrek.data.features.rows import WIDTH, FeatureRow, as_fractions, decoded, reading, surest_first, tsv_rows

_BOTTOM_UP, _LXMERT = 6, 10


def read_tsv(source: Location, labels: Location | None) -> Iterator[FeatureRow]:
    """`labels` has the name of LXMERT's class n on line n, as objects_vocab.txt does."""
    classes = [line.split(",")[0].strip() for line in read_text(labels).splitlines()] if labels else []
    columns = 0
    for where, fields in tsv_rows(source):
        with reading(where):
            columns = columns or len(fields)
            if columns not in (_BOTTOM_UP, _LXMERT):
                raise ValueError(f"it has {columns} columns; bottom-up has 6, LXMERT 10, and Oscar is read by its YAML")
            if len(fields) != columns:
                raise ValueError(f"it is cut short or lacks a field: it has {len(fields)} columns, not {columns}")
            count, (width, height), detected = int(fields[-3]), map(float, fields[1:3]), []
            if columns == _LXMERT:
                width, height = height, width
                if classes:
                    ids = decoded(fields[3], count, 1, "classes", np.int64)[:, 0]
                    if not 0 <= ids.min() <= ids.max() < len(classes):
                        raise ValueError(f"it has the class {ids.max()}, and {labels} names only {len(classes)}")
                    confidences = decoded(fields[4], count, 1, "confidences")[:, 0]
                    detected = surest_first(zip((classes[n] for n in ids), confidences, strict=True))
            corners = as_fractions(decoded(fields[-2], count, 4, "boxes"), width, height)
            row = FeatureRow(key_of(fields[0]), where, decoded(fields[-1], count, WIDTH, "features"), corners, detected)
        yield row
