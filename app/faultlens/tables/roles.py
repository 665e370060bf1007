"""What a column is for, judged from its values and, for numbers, its name."""

import re
from itertools import groupby
from typing import Literal

import numpy as np

from faultlens.arrays import Floats
from faultlens.names import key
from faultlens.tables.cells import as_text, is_missing
from faultlens.tables.numbers import is_number
from faultlens.tables.table import SAMPLE_ROWS, Table
from faultlens.tables.times import is_time

ColumnKind = Literal["empty", "number", "time", "identifier", "remark", "category"]

_ENOUGH_ROWS = 20_000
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


def survey(table: Table, name: str) -> ColumnKind:
    """A column's kind. One that is partly numbers is a number column, so a stray word is reported."""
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
    if mostly_numbers or len(numbers) > 3 * len(distinct - numbers):
        return "identifier" if numbers != distinct and _IDENTIFIER_NAME.fullmatch(key(name)) else "number"
    if 2 * sum(
        is_time(text) or bool(_CLOCK.fullmatch(text) or _DAY_AND_MONTH.fullmatch(text)) for text in distinct
    ) > len(distinct):
        return "time"
    if _REMARK_NAME.fullmatch(key(name)):
        return "remark"
    return "identifier" if _keeps_being_new(sample) or _IDENTIFIER_NAME.fullmatch(key(name)) else "category"


def _keeps_being_new(sample: list[str]) -> bool:
    """Lots and serials: the later rows hold values that the earlier ones never had."""
    half = len(sample) // 2
    earlier, later = set(sample[:half]), sample[half:]
    never_returns = 1 < len(set(sample)) == len(list(groupby(sample))) and len(sample) >= 8
    return never_returns or (len(set(sample)) > 3 and 2 * sum(text not in earlier for text in later) > len(later))


def _named_role(name: str) -> str | None:
    if _IDENTIFIER_NAME.fullmatch(key(name)):
        return "identifier"
    return "a code; name it in `categorical` to monitor it" if _CODE_NAME.fullmatch(key(name)) else None


def not_a_measurement(name: str, values: Floats) -> str | None:
    """Why a column of numbers says nothing about the process, if that is so."""
    values = values[:_ENOUGH_ROWS][~np.isnan(values[:_ENOUGH_ROWS])]
    steps = np.diff(values)
    whole = bool((values == np.round(values)).all())
    if not steps.any():
        return _named_role(name) if whole else None
    in_order = bool((steps >= 0).all() or (steps <= 0).all())
    low, high = values.min(), values.max()
    is_epoch = any(9e8 * unit < low and high < 4e9 * unit for unit in (1, 1e3, 1e6, 1e9))
    if (is_epoch and in_order) or (is_time_name(name) and (is_epoch or in_order or 2e4 < low < high < 8e4)):
        return "timestamp"
    # Counters may restart, or skip deleted rows. A short run of readings can rise by chance.
    restarts = (values[1:] == low) & (steps < 0)
    counts = max(((steps == 1) | restarts).mean() * ((steps == 1).mean() >= 0.5), (steps == -1).mean()) > 0.9
    counts &= high - low > 1 or len(values) >= 20
    if whole and len(values) >= 4 and (counts or (in_order and steps.all() and len(values) >= 10)):
        return "row counter"
    if whole and (role := _named_role(name)):
        return role
    if whole and len(values) >= 20 and high - low + 1 == len(values) == len(np.unique(values)):
        return "row counter"
    return None
