"""A table's fault rows, as a version keeps them."""

from collections.abc import Sequence

from faultlens.model.binding import time_order
from faultlens.model.fitting.columns import numeric_columns
from faultlens.model.named_rows import NamedRows
from faultlens.model.options import RoleOptions
from faultlens.model.partition import Model
from faultlens.model.state import number_runs
from faultlens.model.training.examples import normal_level
from faultlens.model.training.labelled import Upload
from faultlens.names import key
from faultlens.tables.roles import survey
from faultlens.tables.table import Table


def upload_of(
    model: Model, table: Table, labels: Sequence[str | None], roles: RoleOptions, unwanted: Sequence[str]
) -> Upload:
    """The rows that have a label. Every usable column but the `unwanted` is kept."""
    binding = model.binding
    monitored = dict(zip(binding.numbers, table.numbers(binding.numbers).T, strict=True))
    run, time, subgroup = (binding.roles.column(table, role, roles) for role in ("run", "time", "subgroup"))
    order = time_order(table.times(time, binding.date_order)).tolist() if time else range(table.height)
    faulty = [row for row in order if labels[row] is not None]

    taken = {*map(key, model.variables), *map(key, unwanted)}
    others = [name for name in table.names if key(name) not in taken and table.names.count(name) == 1]
    wanted = [
        *(category.name for category in binding.categories),
        *(name for name in others if survey(table, name) == "category"),
    ]
    texts = {name: tuple(table.texts(name)) for name in wanted}
    if binding.roles.subgroup:
        texts[binding.roles.subgroup] = tuple(table.texts(subgroup or binding.roles.subgroup))
    rows = NamedRows.of(monitored | numeric_columns(table, others), texts).take(faulty)
    run_names = table.texts(run) if run else [None] * table.height
    runs = number_runs([f"{run_names[row]}\0{labels[row]}" for row in faulty], len(faulty))[1]
    return Upload(rows, tuple(labels[row] or "" for row in faulty), runs, normal_level(model))
