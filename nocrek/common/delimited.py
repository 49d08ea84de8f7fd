"""The rows of a CSV or TSV table, as spreadsheets, scripts and people write them."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from nocrek.common.markup import is_html
from nocrek.errors import NocrekError

_DELIMITERS = ",;\t|"
_OFTEN_UNQUOTED = "\t|"
"""Programs that write these delimiters often quote nothing, so a quote is then part of the text."""
_HEADER_WITHIN = 30  # rows that aren't empty
_LONGEST_HEADER = 1 << 17  # characters
_MARKDOWN_RULE = re.compile(r"(:?-{3,}:?)+")

csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))  # A description in HTML may hold a whole picture.

Line = tuple[int, list[str]]
"""The line on which a row starts, and the row's cells."""


@dataclass(frozen=True)
class Header:
    cells: list[str]
    delimiter: str
    last_line: int
    """0 for a table whose header is not in the file."""

    @property
    def width(self) -> int:
        return max(index for index, cell in enumerate(self.cells) if cell) + 1


def find_header(text: str, score: Callable[[Sequence[str]], tuple[int, ...]]) -> Header | None:
    """Return the row with the highest score, trying each delimiter. Title rows may stand above it."""
    start = list(islice(((n, line) for n, line in _numbered(text) if line.strip(",;\t| \r\n")), _HEADER_WITHIN))
    candidates = [
        Header([cell.strip() for cell in cells], delimiter, number)
        for number, line in start
        for delimiter in _DELIMITERS
        for cells in csv.reader([line[:_LONGEST_HEADER]], delimiter=delimiter, skipinitialspace=True)
    ]
    return max(candidates, key=lambda header: score(header.cells), default=None)


def rows_below(text: str, header: Header, source: object) -> Iterator[Line]:
    """Yield the rows below the header, without empty rows and repeats of the header."""
    lines = [line for number, line in _numbered(text) if number > header.last_line]
    try:
        rows = list(_quoted_rows(lines, header, source))
    except NocrekError:
        if not _is_unquoted(lines, header):
            raise
        rows = [(number, line.split(header.delimiter)) for number, line in enumerate(lines, header.last_line + 1)]
    width = header.width
    for number, raw in rows:
        cells = [cell.strip() for cell in raw]
        if any(cells[width:]):
            advice = f"quote text that holds {header.delimiter!r}"
            raise NocrekError(f"{source}, line {number}: more cells than headings; {advice}")
        is_rule = header.delimiter == "|" and _MARKDOWN_RULE.fullmatch("".join(cells))
        if any(cells) and cells != header.cells and not is_rule:
            yield number, cells


def _numbered(text: str) -> Iterator[tuple[int, str]]:
    # str.splitlines would also break at U+2028 and form feeds, which are text to a spreadsheet.
    return enumerate(io.StringIO(text, newline=""), 1)


def _quoted_rows(lines: list[str], header: Header, source: object) -> Iterator[Line]:
    # Spaces after a closing quote would trip the strict reader, which is there to catch unclosed quotes.
    trimmed = (re.sub(r'" +(?=\r|\n|\Z)', '"', line) if '" ' in line else line for line in lines)
    reader = csv.reader(trimmed, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    first = header.last_line + 1
    try:
        for cells in reader:
            last = header.last_line + reader.line_num
            if last > first and any(_holds_rows(cell, column, header) for column, cell in enumerate(cells)):
                cause = f"a quote opens here and closes on line {last}, which merges rows"
                raise NocrekError(f"{source}, line {first}: {cause}; close it, or put the cell's text on one line")
            yield first, cells
            first = last + 1
    except csv.Error as error:
        raise NocrekError(f"{source}, line {first}: not valid CSV, check its quotes: {error}") from error


def _holds_rows(cell: str, column: int, header: Header) -> bool:
    """Whether a cell of several lines is really several rows, between two stray quotes."""
    if is_html(cell):
        return False
    lines = [line for line in re.split(r"[\r\n]+", cell) if line.strip()]
    # In prose a space follows a comma or semicolon. Between cells there is none.
    between_cells = re.escape(header.delimiter) + ("" if header.delimiter in _OFTEN_UNQUOTED else r"\S")
    row_starts = lines[1:] if column else lines[:-1]
    return bool(row_starts) and (header.width == 1 or all(re.search(between_cells, line) for line in row_starts))


def _is_unquoted(lines: list[str], header: Header) -> bool:
    """Whether each line is a whole row, and none shows the doubled quotes of a program that quotes."""
    return header.delimiter in _OFTEN_UNQUOTED and all(
        header.delimiter in line and not re.search(r'""\w|\w""', line) for line in lines if line.strip()
    )
