"""What scoring carries from one call to the next."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from faultlens.arrays import Floats, Ints


class RunState(NamedTuple):
    memory: Floats  # of the model's parts, end to end
    recipe: str | None = None


State = Mapping[str | None, RunState]  # by run; None where rows name no run


def number_runs(names: Sequence[str | None] | None, rows: int) -> tuple[list[str | None], Ints]:
    """The distinct runs in order of appearance, and each row's place among them."""
    if names is None:
        return [None], np.zeros(rows, np.int64)
    places = {name: place for place, name in enumerate(dict.fromkeys(names))}
    return list(places), np.fromiter(map(places.__getitem__, names), np.int64, rows)


def recall(state: State, runs: Sequence[str | None], size: int) -> Floats:
    """A working copy, (runs, size). A run seen for the first time starts from zeros."""
    memory = np.zeros((len(runs), size))
    for place, run in enumerate(runs if state else ()):
        if run in state:
            memory[place] = state[run].memory
    return memory
