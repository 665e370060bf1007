"""Which of a Phase-I table's columns are monitored, and why the others are not."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from faultlens.arrays import Bools, Floats
from faultlens.errors import BadInputError, quote, quote_all
from faultlens.model.options import FitOptions
from faultlens.model.report import Ignored, Roles
from faultlens.names import key
from faultlens.tables.long import long_columns
from faultlens.tables.roles import not_a_measurement, survey
from faultlens.tables.table import Table, long_table_advice

UNWANTED = ("ignored on request", "not in `variables`")
_REASONS = {
    "empty": "no values",
    "time": "timestamp",
    "identifier": "identifier: its values keep being new",
    "category": "text, which T² cannot chart",
}


class Columns(NamedTuple):
    monitored: dict[str, Floats]  # in the table's order
    ignored: tuple[Ignored, ...]
    roles: Roles


def spelled(table: Table, names: tuple[str, ...]) -> list[str]:
    """The table's own spelling of columns that an option names."""
    return [table.names[position] for position in table.positions(tuple(dict.fromkeys(names)))]


def numeric_columns(table: Table, names: list[str]) -> dict[str, Floats]:
    """Those of the columns that read as numbers."""
    columns = {}
    for name in names:
        with suppress(BadInputError):
            if survey(table, name) == "number":
                columns[name] = table.numbers((name,))[:, 0]
    return columns


def choose_columns(table: Table, options: FitOptions, settings: list[str], kept: Bools) -> Columns:
    roles = Roles(*(name and spelled(table, (name,))[0] for name in (options.id, options.time, options.run)))
    reasons = dict.fromkeys(spelled(table, options.ignore), UNWANTED[0])
    reasons |= dict.fromkeys(settings, "machine setting")
    reasons |= {name: f"the {role} column" for role in Roles.__struct_fields__ if (name := getattr(roles, role))}
    asked = spelled(table, options.variables)
    for name in asked:
        if name in reasons:
            raise BadInputError(f"Column {quote(name)} is in `variables`, but is also {reasons[name]}. Choose one.")
    if not asked and (long := long_columns(table)) and long.tag not in reasons:
        raise BadInputError(f"{long_table_advice(long.tag)} If it is not long, add ignore={long.tag}.")

    monitored, ignored = {}, []
    for position, name in enumerate(table.names, 1):
        reason = reasons.get(name) or (UNWANTED[1] if asked and name not in asked else None)
        if reason is None and not asked:
            reason = "labels" if key(name) == "label" else _REASONS.get(survey(table, name))
        if reason is None:
            values = table.numbers((name,))[:, 0]
            present = int((~np.isnan(values[kept])).sum())
            if asked and present < min(3, kept.sum()):
                raise BadInputError(f"Column {quote(name)} has only {present} values. Leave it out of `variables`.")
            if not asked:
                sparse = 2 * present < kept.sum()
                reason = "more than half of its values are missing" if sparse else not_a_measurement(name, values)
        if reason is None:
            monitored[name] = values
        elif not (name == f"column {position}" and reason == _REASONS["empty"]):
            ignored.append(Ignored(name, reason))
    if not monitored:
        found = quote_all((f"{column.name}: {column.reason}" for column in ignored), most=5)
        raise BadInputError(
            f"No column can be monitored ({found}). Send numeric measurements, or name them in `variables`."
        )
    return Columns(monitored, tuple(ignored), roles)
