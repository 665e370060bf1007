"""An alarm's onset, from a bounded window of its stream."""

from itertools import takewhile

import numpy as np

from faultlens.alarms.alarm import Alarm, Tally
from faultlens.alarms.pattern import blamed
from faultlens.errors import BadInputError
from faultlens.model.binding import RoleCells
from faultlens.model.onset import Onset, locate, reference_for
from faultlens.storage import ModelCache
from faultlens.streams.ledger import Ledger
from faultlens.streams.records import Observation
from faultlens.streams.rows import measurements_in

VERDICTS_BEFORE, VERDICTS_AFTER = 200, 300  # the first signal
# Fixed, so that the estimate does not depend on how the rows were divided among requests.
_CHECKPOINTS = frozenset({1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64})


def is_checkpoint(alarm: Alarm, tally: Tally, verdict: Observation) -> bool:
    """Whether the episode's latest evidence calls for a new estimate. Only the stretch where it began can date it."""
    if tally.origin is None or verdict.run != tally.origin[0] or (verdict.late and tally.origin_signals):
        return False
    if verdict.recipe != tally.origin[1] or verdict.sequence - alarm.first_sequence > VERDICTS_AFTER:
        tally.origin = None
        return False
    tally.origin_signals += 1
    return tally.origin_signals in _CHECKPOINTS


def date_signal(
    ledger: Ledger, cache: ModelCache, alarm: Alarm, sequence: int
) -> tuple[Onset | None, dict[str, float]]:
    """Date the alarm from one verdict and those before it in its run and recipe. Also returns what has shifted."""
    *earlier, signal = ledger.between(
        max(alarm.first_sequence - VERDICTS_BEFORE, ledger.progress.settled), sequence + 1
    )
    earlier = [verdict for verdict in earlier if verdict.run == signal.run and verdict.moment <= signal.moment]
    earlier.sort(key=lambda verdict: verdict.moment)
    same = takewhile(
        lambda verdict: (verdict.model, verdict.recipe) == (signal.model, signal.recipe), reversed(earlier)
    )
    window = [*reversed(list(same)), signal]

    model = cache.load(signal.model, signal.version)
    partition, grouped = model.partition_for(signal.recipe), bool(model.report.subgroups)
    units = [verdict.rows if grouped else verdict.rows[:1] for verdict in window]
    names = np.repeat(np.arange(len(units)).astype(str), list(map(len, units))).tolist() if grouped else None
    table = measurements_in([cells for rows in units for cells in rows], [partition])
    sample = partition.binding.read(table, RoleCells(subgroups=names), None).sample
    try:
        change = locate(partition, reference_for(model, model.code_of(signal.recipe)), sample, certain=True)
    except BadInputError:  # a drifting variable cannot be scored from one row
        return None, {}
    assert change is not None
    first, span = window[change.start], [verdict.sequence for verdict in window[change.span]]
    onset = Onset(first.sequence, [min(span), max(span)], first.moment, first.id, change.kind, change.variables)
    return onset, blamed(partition, change.shift)
