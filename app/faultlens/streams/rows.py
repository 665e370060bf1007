"""From a posted table to rows that can be stored, and from stored rows to a table again."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, repeat
from typing import Any

import numpy as np

from faultlens.arrays import has_gaps
from faultlens.errors import TooLargeError
from faultlens.model.binding import subgroup_names
from faultlens.model.options import RoleOptions
from faultlens.model.partition import Model
from faultlens.model.recipes import UNSEEN, AnyModel
from faultlens.names import key
from faultlens.streams.records import Cells, Row
from faultlens.tables.cells import as_text
from faultlens.tables.table import LARGEST_NUMBER, RowTable, Source, Table

MAX_WRITE_ROWS, MAX_WRITE_CELLS = 250_000, 10_000_000
# No table has these names: they hold a control character.
RUN, SUBGROUP = "\x01run", "\x01subgroup"
_PLAIN = {float, int, str, bool, type(None)}


def check_write_size(table: Table) -> None:
    if table.height > MAX_WRITE_ROWS or table.height * len(table.names) > MAX_WRITE_CELLS:
        raise TooLargeError(
            f"A write to a stream takes up to {MAX_WRITE_ROWS:,} rows and {MAX_WRITE_CELLS:,} cells. Send it in parts."
        )


def _variables(model: AnyModel, recipes: list[str | None] | None) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The numbers and the categories that these rows must have."""
    if isinstance(model, Model):
        return model.binding.numbers, model.variables[len(model.binding.numbers) :]
    present = [model.models[code].binding for code in sorted(set(model.codes(recipes or ()).tolist()) - {UNSEEN})]
    numbers = dict.fromkeys(name for binding in present for name in binding.numbers)
    return tuple(numbers), tuple(dict.fromkeys(own.name for binding in present for own in binding.categories))


def read_rows(model: AnyModel, table: Table, asked: RoleOptions) -> list[Row]:
    """Everything that can refuse a table happens here, before the stream changes."""
    roles = model.report.roles
    roles.check_subgroups(asked)
    named = {role: roles.column(table, role, asked) for role in ("id", "time", "run")}
    named |= {"subgroup": asked.subgroup or roles.subgroup, "by": roles.by}
    readers: dict[str, Callable[[str], Any]] = {
        "time": partial(table.times, usual_order=model.date_order),
        "subgroup": partial(subgroup_names, table),
    }
    by_role = {role: readers.get(role, table.texts)(name) for role, name in named.items() if name}

    numbers, categories = _variables(model, by_role.get("by"))
    columns: dict[int, tuple[str, Sequence[Any]]] = {}
    for role, cells in by_role.items():
        given = named[role] or ""
        columns[table.positions((given,))[0]] = getattr(roles, role) or given, cells
    positions = table.positions((*numbers, *categories))
    if numbers:
        values = table.numbers(numbers).T
        listed = (np.where(np.isnan(values), None, values) if has_gaps(values) else values).tolist()  # type: ignore[call-overload]
        columns |= zip(positions, zip(numbers, listed, strict=True), strict=False)
    columns |= {at: (name, table.texts(name)) for at, name in zip(positions[len(numbers) :], categories, strict=True)}
    taken = {name for name, _ in columns.values()}
    for position, name in enumerate(table.names):
        if position not in columns:
            cells = table.cells(position)
            name = f"{name} ({position + 1})" if name in taken else name
            columns[position] = name, cells if set(map(type, cells)) <= _PLAIN else list(map(as_text, cells))
            taken.add(name)

    names, contents = zip(*(columns[position] for position in range(len(table.names))), strict=True)
    rows = map(dict, map(zip, repeat(names), zip(*contents, strict=True)))
    nothing = repeat(None)
    return list(map(Row, rows, *(by_role.get(role, nothing) for role in named), range(table.height)))


def _number(cell: object) -> float | None:
    """A row that was stored under another version may hold anything in this column."""
    with suppress(TypeError, ValueError, OverflowError):
        if abs(number := float(cell)) <= LARGEST_NUMBER:  # type: ignore[arg-type]
            return number
    return None


def _column(rows: Sequence[Cells], name: str) -> list[Any]:
    try:
        return [cells[name] for cells in rows]
    except KeyError:
        alike = {own for own in set(chain.from_iterable(rows)) if key(own) == key(name)}
        return [cells.get(name if name in cells else min(alike & cells.keys(), default=name)) for cells in rows]


def numbers_in(rows: Sequence[Cells], name: str) -> list[float | None]:
    cells = _column(rows, name)
    return cells if set(map(type, cells)) == {float} else list(map(_number, cells))


def table_for(model: AnyModel, rows: Sequence[Cells], **texts: Sequence[str | None]) -> Table:
    """The model's variables, and the given columns. It is never refused."""
    columns = {
        own.name: (numbers_in if own.kind == "numeric" else _column)(rows, own.name) for own in model.report.variables
    }
    return RowTable((*columns, *texts), list(zip(*columns.values(), *texts.values(), strict=True)), Source())


def whole_table(rows: Sequence[Cells], source: Source, extra: Mapping[str, Sequence[str]] | None = None) -> Table:
    """Every stored column."""
    names = {key(name): name for name in dict.fromkeys(chain.from_iterable(rows))}
    in_last_row = set(map(key, rows[-1]))
    wanted = [*rows[-1], *(name for at, name in names.items() if at not in in_last_row)]
    columns = {name: _column(rows, name) for name in wanted} | dict(extra or {})
    return RowTable(tuple(columns), list(zip(*columns.values(), strict=True)), source)
