"""An alarm's onset, from a bounded window of its stream."""

from itertools import takewhile

import numpy as np

from faultlens.alarms.alarm import Alarm, Tally
from faultlens.errors import BadInputError
from faultlens.model.onset import Onset, locate
from faultlens.model.options import RoleOptions
from faultlens.model.recipes import model_for
from faultlens.storage import ModelCache
from faultlens.streams.ledger import Ledger
from faultlens.streams.records import Observation
from faultlens.streams.rows import RUN, SUBGROUP, table_for

VERDICTS_BEFORE, VERDICTS_AFTER = 200, 300  # the first signal
# Fixed, so that the estimate does not depend on how the rows were divided among requests.
_CHECKPOINTS = frozenset({1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64})


def is_checkpoint(alarm: Alarm, tally: Tally, verdict: Observation) -> bool:
    """Whether the episode's latest verdict calls for a new estimate. Only the stretch where it began can date it."""
    if tally.origin is None or verdict.run != tally.origin[0] or (verdict.late and tally.origin_signals):
        return False
    if verdict.recipe != tally.origin[1] or verdict.sequence - alarm.first_sequence > VERDICTS_AFTER:
        tally.origin = None
    elif verdict.status == "out_of_control":
        tally.origin_signals += 1
        return tally.origin_signals in _CHECKPOINTS
    return False


def date_signal(ledger: Ledger, cache: ModelCache, alarm: Alarm, sequence: int) -> Onset | None:
    """From the verdicts of that signal's run and recipe, up to it."""
    *earlier, signal = ledger.between(
        max(alarm.first_sequence - VERDICTS_BEFORE, ledger.progress.settled), sequence + 1
    )
    earlier = [own for own in earlier if own.run == signal.run and own.moment <= signal.moment]
    earlier.sort(key=lambda own: own.moment)
    same = takewhile(lambda own: (own.model, own.recipe) == (signal.model, signal.recipe), reversed(earlier))
    window = [*reversed(list(same)), signal]

    model = model_for(cache.load(signal.model, signal.version), signal.recipe)
    grouped = bool(model.baseline.group_size)
    groups = [own.rows if grouped else own.rows[:1] for own in window]
    names = np.repeat(np.arange(len(groups)).astype(str), list(map(len, groups))).tolist()
    table = table_for(
        model, [cells for group in groups for cells in group], **{SUBGROUP: names, RUN: [None] * len(names)}
    )
    sample = model.binding.read(table, RoleOptions(run=RUN, subgroup=SUBGROUP if grouped else None), False).sample
    try:
        change = locate(model, cache.reference(signal.model, signal.version, signal.recipe), sample, certain=True)
    except BadInputError:  # a drifting variable cannot be judged from one row
        return None
    assert change is not None
    first, span = window[change.start], [own.sequence for own in window[change.span]]
    return Onset(first.sequence, [min(span), max(span)], first.moment, first.id, change.kind, change.variables)
