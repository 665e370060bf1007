"""What scoring carries from one call to the next."""

from collections.abc import Mapping, Sequence

import numpy as np

from faultlens.arrays import Floats, Ints

# For each run (None where rows name no run), the memory of the model's parts, end to end.
State = Mapping[str | None, Floats]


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
            memory[place] = state[run]
    return memory


def remember(state: State, runs: Sequence[str | None], memory: Floats) -> State:
    return {**state, **dict(zip(runs, memory, strict=True))} if memory.size else state
