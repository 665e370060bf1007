"""Finds the table among the lines of a sheet or a text: under titles and above totals, with or without units.

The columns that hold numbers are found first, and the header is the line that names them. The rules are our
heuristics, and the option `header_line` overrides the choice of header.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from statistics import median_low
from typing import Any, NamedTuple

from faultlens.errors import BadInputError, Notice
from faultlens.tables.cells import as_text, is_blank, is_missing
from faultlens.tables.numbers import is_number
from faultlens.tables.table import RowTable, Source

_PROBED_ROWS = 9  # This many rows vote on which columns hold numbers, so that one stray word is outvoted.
_HEADER_COVERAGE = 0.75  # A header names at least this share of those columns, which a title does not.
_LONGEST_PREAMBLE = 30  # Past this many lines, the search for a better header stops.
_WORDS_A_UNIT = 3  # A line holds units if one word in this many is a known unit, since no list has them all.

_UNIT = re.compile(
    r"""[\[(].*[\])] | .*[°%‰/²³µμΩ℃^].* | units? | deg.* | \w{0,2}(pa|bar|hz|wh|mol)[ag]? | [kmncdu]?[mgslvawnjkt][23]?
    | [cfh] | min | secs? | hrs? | rpm | ppm | ppb | psi[ag]? | pct | percent | den(ier)? | d?tex | in(ch)? | ft
    | lbs? | oz | db | ph | pcs | count | ohms? | [lg]pm | cfm | torr | atm | cp | nm""",
    re.IGNORECASE | re.VERBOSE,
)
_TOTAL = re.compile(
    r"(grand |sub)?(totals?|sum|summe|gesamt|average|avg|mean|mittelwert|median|min(imum)?|max(imum)?"
    r"|std\.? ?dev\.?|count|合计|合計|平均):?",
    re.IGNORECASE,
)
_SPECIFICATION = re.compile(
    r"([ul][sc]l|[uo]tg|nominal|target|soll(wert)?|(upper|lower)[ _](spec\w*|limit|tol\w*)( limit)?|tolerance|spec):?",
    re.IGNORECASE,
)
_END_MARK = re.compile(r"```|\(\d+ rows?( affected)?\)|end of .*|\x1a", re.IGNORECASE)


class Line(NamedTuple):
    number: int
    cells: Sequence[Any]


class Layout(NamedTuple):
    header: tuple[str, ...]
    header_cells: Sequence[Any]
    first_row: int  # index into the lines


def is_blank_line(cells: Sequence[Any]) -> bool:
    return not cells or (is_blank(cells[0]) and all(map(is_blank, cells)))


def _is_word(cell: object) -> bool:
    return isinstance(cell, str) and not is_number(cell) and not is_missing(cell)


def _filled(line: Line, columns: Sequence[int]) -> list[Any]:
    return [line.cells[at] for at in columns if at < len(line.cells) and not is_blank(line.cells[at])]


def _number_columns(lines: Sequence[Line]) -> list[int]:
    """Return the columns that hold numbers in the lower half of the lines, which is clear of any preamble."""
    body = [line.cells for line in lines[max(1, len(lines) // 2) :][-_PROBED_ROWS:] if any(map(is_number, line.cells))]
    width = median_low(map(len, body)) if body else 0
    counts = [0] * width
    for cells in body:
        for position, cell in enumerate(cells[:width]):
            counts[position] += 1 if is_number(cell) else -_is_word(cell)
    return [position for position, count in enumerate(counts) if count > 0]


def _is_scale(cells: list[Any]) -> bool:
    """Say whether the cells are evenly spaced numbers, such as wavelengths or 0, 1, 2, which serve as names."""
    try:
        steps = {round(float(b) - float(a), 6) for a, b in pairwise(cells)}
    except ValueError:
        return False
    return len(cells) > 2 and len(steps) == 1 and steps != {0}


def _header_index(lines: Sequence[Line], columns: list[int]) -> int:
    """Return the place of the header: the line above the data that has the most distinct names."""

    def is_heading(line: Line) -> bool:
        filled = _filled(line, columns)
        # An index column has no name.
        covers = len(filled) >= _HEADER_COVERAGE * (len(columns) - (columns[0] == 0 and is_blank(line.cells[0])))
        return covers and (any(map(_is_word, filled)) or _is_scale(filled))

    def names(line: Line) -> int:
        return len({cell for cell in line.cells if not is_blank(cell)})

    best = None
    for index, line in enumerate(lines):
        filled = _filled(line, columns)
        if best is None:
            best = index if is_heading(line) else None
        elif is_heading(line) and not any(map(is_number, filled)) and not _is_units(filled):
            set_apart = line.number > lines[index - 1].number + 1
            if names(line) > names(lines[best]) or (set_apart and names(line) == names(lines[best])):
                best = index
        elif any(map(is_number, filled)) and (names(line) > 2 or is_number(line.cells[0])):
            break  # a row of data; a shorter line may still be a "name, value" line of the preamble
        if index > _LONGEST_PREAMBLE and best is not None:
            break
    if best is None and all(map(_is_word, lines[0].cells)):
        return 0  # narrower than the rows, which is reported with their line
    if best is None:
        raise BadInputError(
            f"Line {lines[0].number} holds values where the column names belong. "
            "Add a header, or give its line as header_line=N."
        )
    return best


def _is_units(cells: list[Any]) -> bool:
    words = [cell.strip() for cell in cells if _is_word(cell)]
    only_words = bool(words) and not any(is_number(cell) and str(cell) != "1" for cell in cells)
    # Single letters alone are as likely to be names.
    only_words &= not all(len(word) == 1 and word.isascii() and word.isalpha() for word in words)
    return only_words and _WORDS_A_UNIT * sum(bool(_UNIT.fullmatch(word)) for word in words) >= len(words)


def _is_specification(cells: Sequence[Any]) -> bool:
    """Say whether this is an inspection sheet's line of limits or nominal values."""
    first = as_text(cells[0]) or ""
    return bool(_SPECIFICATION.fullmatch(first) or first.casefold() in ("min", "max"))


def find_layout(lines: Sequence[Line], source: Source) -> Layout:
    """Find the header and the first row, given the first lines that are not blank."""
    if not lines:
        raise BadInputError("The table is empty. Send column names and at least one row.")
    columns = _number_columns(lines)
    stated = source.options.header_line
    if stated:
        index = next((index for index, line in enumerate(lines) if line.number == stated), -1)
        if index < 0:
            raise BadInputError(f"header_line={stated} points at a blank line, or past the end of the file.")
    elif columns:
        index = _header_index(lines, columns)
    else:
        index = max(range(len(lines)), key=lambda at: sum(not is_blank(cell) for cell in lines[at].cells))
    first = index + 1
    while first < len(lines) - 1:
        filled = _filled(lines[first], columns)
        no_data = {as_text(cell) for cell in lines[first].cells} <= {"-", None}
        no_data |= _is_specification(lines[first].cells)
        if not (
            no_data
            or lines[first].cells == lines[index].cells
            or _is_units(filled)
            or (stated and filled and all(map(_is_word, filled)))
        ):
            break
        first += 1
    if skipped := [line.number for line in (*lines[:index], *lines[index + 1 : first])]:
        source.notices.append(
            Notice(
                "lines_skipped",
                f"The column names are on line {lines[index].number}. "
                f"Lines taken as titles, units or limits: {', '.join(map(str, skipped))}.",
            )
        )
    if first < len(lines) - 1 and len(columns) > 1:
        filled = _filled(lines[first], columns)
        if len(filled) > 1 and all(map(_is_word, filled)):
            raise BadInputError(
                f"Lines {lines[index].number} and {lines[first].number} both hold text where the numbers are. "
                "Give the line of the column names as header_line=N, or remove the other."
            )
    names = [as_text(cell) or "" for cell in lines[index].cells]
    used = max((at for at in range(len(names)) if names[at] or at in columns), default=0) + 1
    return Layout(tuple(names[:used]), lines[index].cells, first)


def is_footer(cells: Sequence[Any]) -> bool:
    """Say whether a line holds totals, limits or an end mark."""
    filled = [cell for cell in cells if not is_blank(cell)]
    if not filled or not isinstance(filled[0], str):
        return False
    first = filled[0].strip()
    return bool(
        _TOTAL.fullmatch(first) or _is_specification([first]) or (len(filled) == 1 and _END_MARK.fullmatch(first))
    )


def table_from_lines(lines: list[Line], layout: Layout, source: Source) -> RowTable:
    """Make a table of the rows under the header, and check that each is as wide as the header."""
    end = len(lines)
    while end > layout.first_row + 1 and is_footer(lines[end - 1].cells):
        end -= 1
    if end < len(lines):
        source.notices.append(
            Notice("lines_skipped", f"The lines from {lines[end].number} on were taken as totals or an end mark.")
        )
    width = len(layout.header)
    # Exports that were joined end to end repeat their header.
    body = [line for line in lines[layout.first_row : end] if line.cells != layout.header_cells]
    for number, cells in body:
        if len(cells) < width or (len(cells) > width and not is_blank_line(cells[width:])):
            raise BadInputError(
                f"Line {number} has {len(cells)} cells, but the header has {width}. Keep a separator for "
                "every empty cell, and put quotes around a cell that holds a separator or a decimal comma."
            )
    source.lines = [line.number for line in body]
    return RowTable(layout.header, [line.cells for line in body], source)
