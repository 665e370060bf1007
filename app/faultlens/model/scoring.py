"""The one path on which every row is scored."""

from typing import NamedTuple

from faultlens.model.binding import BoundRows
from faultlens.model.options import RoleOptions
from faultlens.model.partition import Model
from faultlens.model.recipes import UNSEEN, AnyModel, Stretch, deal_to
from faultlens.model.state import RunState, State, recall
from faultlens.model.verdicts.columns import Verdicts
from faultlens.tables.picked import Picker
from faultlens.tables.table import Table


class Part(NamedTuple):
    """The rows that one baseline judges: all of them, or those of one recipe."""

    model: Model
    table: Table
    bound: BoundRows


class Reading(NamedTuple):
    parts: list[Part]
    stretches: list[Stretch] | None  # with recipes, the parts' runs are places in this list


def read(model: AnyModel, table: Table, roles: RoleOptions) -> Reading:
    """The half of scoring that can refuse a table."""
    if isinstance(model, Model):
        return Reading([Part(model, table, model.read(table, roles))], None)
    dealt, parts = deal_to(model, picker := Picker(table), roles), []
    roles = RoleOptions.model_construct(id=roles.id, time=roles.time, run=dealt.run_column, subgroup=roles.subgroup)
    for code, rows in dealt.tables.items():
        # Rows of an unseen recipe come without their values, so that no baseline judges them.
        own = model.reader_of(code)
        bound = own.read(rows, roles)
        if rows.height < table.height:
            bound.origin = rows.rows
        if code == UNSEEN:
            texts = picker.whole("texts", model.column.name)
            bound.recipes, bound.unseen_in = [texts[row] for row in rows.rows.tolist()], model.column.name
        else:
            bound.recipes = [model.column.levels[code]] * rows.height
        parts.append(Part(own, rows, bound))
    return Reading(parts, dealt.stretches)


def judge(
    model: Model, bound: BoundRows, state: State, explain_all: bool, only_d: bool = False
) -> tuple[Verdicts, State]:
    """Returns the state of the runs that the rows continued or began."""
    memory = recall(state, bound.run_names, model.memory_size)
    verdicts = model.judge(bound.sample, memory, explain_all, only_d)
    verdicts.bound = bound
    return verdicts, dict(zip(bound.run_names, map(RunState, memory), strict=True)) if model.memory_size else {}


def score(
    model: AnyModel, table: Table, state: State, roles: RoleOptions, explain_all: bool = False
) -> tuple[list[Verdicts], State]:
    """Verdicts for each recipe among the rows, and the state after them."""
    parts, stretches = read(model, table, roles)
    if isinstance(model, Model) or stretches is None:
        verdicts, after = judge(parts[0].model, parts[0].bound, state, explain_all)
        return [verdicts], {**state, **after}

    def recipe(place: int) -> str | None:
        return None if stretches[place].code == UNSEEN else model.column.levels[stretches[place].code]

    last = {run: place for place, (run, _) in enumerate(stretches)}
    first = {stretches[place].run: place for place in reversed(range(len(stretches)))}
    continued: State = {
        str(place): state[run] for run, place in first.items() if run in state and state[run].recipe == recipe(place)
    }
    judged = [judge(part.model, part.bound, continued, explain_all) for part in parts]
    memories = {name: own.memory for _, after in judged for name, own in after.items()}
    after = {run: RunState(memories[str(at)], recipe(at)) for run, at in last.items() if str(at) in memories}
    return [verdicts for verdicts, _ in judged], {run: own for run, own in state.items() if run not in last} | after
