"""Infers what a column is for from its values and its name. The rules are our heuristics."""

import re
from itertools import groupby
from typing import Literal

import numpy as np

from faultlens.arrays import Floats
from faultlens.names import key
from faultlens.tables.cells import as_text, is_missing
from faultlens.tables.numbers import is_number
from faultlens.tables.table import SAMPLE_ROWS, Table
from faultlens.tables.times import SPREADSHEET_DAYS, is_time

ColumnKind = Literal["empty", "number", "time", "identifier", "remark", "category"]

_ENOUGH_ROWS = 20_000  # Only this many numbers are examined, which bounds the time on a long table.
_NUMBERS_A_WORD = 3  # Over this many distinct numbers for each distinct word make a column one of numbers.

_FEWEST_FOR_LOTS = 8  # In fewer rows, a category's levels may never return by chance.
_FEW_LEVELS = 3  # So few distinct values may be a category, even if some first appear late.

_EPOCH_SECONDS = (9e8, 4e9)  # Seconds since 1970 in this range are times from 1998 to 2096.
_COUNTING_SHARE = 0.9  # A counter moves by one in over this share of its steps, since it may skip deleted rows.
_FEWEST_COUNTING = 4  # Fewer readings than this can step by one by chance.
_FEWEST_MONOTONIC = 10  # Fewer readings than this can keep rising or falling by chance.
_FEWEST_FOR_WEAK_SIGNS = 20  # A counter with only two values, or a shuffled one, takes this many rows to recognise.

_TIME_NAME = re.compile(r"(.*_)?(time_?stamp|date_?time|date|datum|zeitstempel|epoch)(_.*)?|time|zeit|ts|.*_at")
_IDENTIFIER_NAME = re.compile(
    r"(?!.*per_)((.*_)?(id|serial|barcode|lot|batch|(work_?)?order)|part|sample|row|run|wafer)"
    r"(_?(no\.?|nr\.?|number|id|code|#))?|no\.?|nr\.?|#|index|unnamed:_0"
)
# As text these are categories. As numbers they have no order, and could pass for measurements.
_CODE_NAME = re.compile(
    r"(shift|operator|machine|line|cavity|station|tool|recipe|product)(_?(no\.?|nr\.?|number|code))?"
)
_REMARK_NAME = re.compile(r"(.*_)?(remark|comment|note|description|bemerkung|kommentar)s?")
_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[AP]M)?", re.IGNORECASE)
_DAY_AND_MONTH = re.compile(r"\d\d?[ -](jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*", re.IGNORECASE)
# A measurement with its unit typed in: not a number, and yet no category either.
_QUANTITY = re.compile(r"[<>~$€£]\s?[-\d.,]+|[-+]?(\d*[.,]\d+\s?|\d+\s|\d+(?=[%°]))[^\d\s.,][^\s]{0,7}")


def _is_quantity(text: str) -> bool:
    return text == "inf" or bool(_QUANTITY.fullmatch(text) and not _DAY_AND_MONTH.fullmatch(text))


def is_time_name(name: str) -> bool:
    return bool(_TIME_NAME.fullmatch(key(name)))


def column_kind(table: Table, name: str) -> ColumnKind:
    """Infer a column's kind from a sample of its cells.

    A column that is partly numbers counts as numbers, so that a stray word in it is reported.
    """
    position = table.positions((name,))[0]
    for step in (max(1, table.height // SAMPLE_ROWS), 1):
        texts = map(as_text, table.cells(position, slice(None, None, step)))
        if sample := [text for text in texts if text is not None and not is_missing(text)]:
            break
    else:
        return "empty"
    distinct = set(sample)
    numbers = {text for text in distinct if is_number(text) or _is_quantity(text)}
    mostly_numbers = 2 * sum(text in numbers for text in sample) >= len(sample)
    if mostly_numbers or len(numbers) > _NUMBERS_A_WORD * len(distinct - numbers):
        return "identifier" if numbers != distinct and _IDENTIFIER_NAME.fullmatch(key(name)) else "number"
    if 2 * sum(
        is_time(text) or bool(_CLOCK.fullmatch(text) or _DAY_AND_MONTH.fullmatch(text)) for text in distinct
    ) > len(distinct):
        return "time"
    if _REMARK_NAME.fullmatch(key(name)):
        return "remark"
    return "identifier" if _keeps_being_new(sample) or _IDENTIFIER_NAME.fullmatch(key(name)) else "category"


def _keeps_being_new(sample: list[str]) -> bool:
    """Say whether later rows hold values that the earlier ones never had, as lots and serials do."""
    half = len(sample) // 2
    earlier, later = set(sample[:half]), sample[half:]
    never_returns = 1 < len(set(sample)) == len(list(groupby(sample))) and len(sample) >= _FEWEST_FOR_LOTS
    mostly_new = 2 * sum(text not in earlier for text in later) > len(later)
    return never_returns or (len(set(sample)) > _FEW_LEVELS and mostly_new)


def _named_role(name: str) -> str | None:
    if _IDENTIFIER_NAME.fullmatch(key(name)):
        return "identifier"
    return "a code; name it in `categorical` to monitor it" if _CODE_NAME.fullmatch(key(name)) else None


def not_a_measurement(name: str, values: Floats) -> str | None:
    """Return the reason why a column of numbers says nothing about the process, or None if it may."""
    values = values[:_ENOUGH_ROWS][~np.isnan(values[:_ENOUGH_ROWS])]
    steps = np.diff(values)
    whole = bool((values == np.round(values)).all())
    if not steps.any():
        return _named_role(name) if whole else None
    in_order = bool((steps >= 0).all() or (steps <= 0).all())
    low, high = values.min(), values.max()
    is_epoch = any(_EPOCH_SECONDS[0] * unit < low and high < _EPOCH_SECONDS[1] * unit for unit in (1, 1e3, 1e6, 1e9))
    is_days = SPREADSHEET_DAYS[0] < low < high < SPREADSHEET_DAYS[1]
    if (is_epoch and in_order) or (is_time_name(name) and (is_epoch or in_order or is_days)):
        return "timestamp"
    # Counters may restart, or skip deleted rows. A short run of readings can rise by chance.
    restarts = (values[1:] == low) & (steps < 0)
    upwards = ((steps == 1) | restarts).mean() * ((steps == 1).mean() >= 0.5)
    counts = max(upwards, (steps == -1).mean()) > _COUNTING_SHARE
    counts &= high - low > 1 or len(values) >= _FEWEST_FOR_WEAK_SIGNS
    monotonic = in_order and steps.all() and len(values) >= _FEWEST_MONOTONIC
    if whole and len(values) >= _FEWEST_COUNTING and (counts or monotonic):
        return "row counter"
    if whole and (role := _named_role(name)):
        return role
    if whole and len(values) >= _FEWEST_FOR_WEAK_SIGNS and high - low + 1 == len(values) == len(np.unique(values)):
        return "row counter"
    return None
