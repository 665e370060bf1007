"""Scoring several callers' small tables in one pass. The cost of a pass hardly depends on its rows."""

from collections.abc import Sequence
from itertools import chain
from typing import TypeVar

import numpy as np

from faultlens.charts.rows import Sample
from faultlens.model.intake import Intake

_Cell = TypeVar("_Cell")


def _joined(parts: Sequence[list[_Cell | None] | None], counts: list[int]) -> list[_Cell | None] | None:
    if not any(parts):
        return None
    return [cell for part, count in zip(parts, counts, strict=True) for cell in part or [None] * count]


def join(intakes: Sequence[Intake]) -> Intake:
    """Tables whose verdicts are their rows in order. Each keeps runs of its own, so none affects another."""
    if len(intakes) == 1:
        return intakes[0]
    counts, run_counts = [len(own.sample.runs) for own in intakes], [len(own.run_names) for own in intakes]
    values, levels, runs = (np.concatenate([own.sample[part] for own in intakes]) for part in range(3))
    runs += np.repeat(np.cumsum(run_counts) - run_counts, counts)
    return Intake(
        Sample(values, levels, runs),
        None,
        [name for own in intakes for name in own.run_names],
        [list(chain.from_iterable(texts)) for texts in zip(*(own.level_texts for own in intakes), strict=True)],
        _joined([own.ids for own in intakes], counts),
        _joined([own.times for own in intakes], counts),
        None,
        recipes=_joined([own.recipes for own in intakes], counts),
    )
