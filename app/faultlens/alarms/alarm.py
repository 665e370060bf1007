"""An alarm, and how the signals of its episode add up to it."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from faultlens.alarms.options import AlarmState
from faultlens.diagnosis.answers import Diagnosis
from faultlens.model.onset import Onset
from faultlens.model.verdicts.columns import NAMED_VARIABLES
from faultlens.model.verdicts.nested import Contribution, ContributionKind, Direction, mark_of
from faultlens.model.verdicts.summary import movement, suspects
from faultlens.streams.points import point_of
from faultlens.streams.records import Observation

MOST_VARIABLES = 10
_LEADING_SHARE = 0.3
_FADING = 0.95  # of earlier signals' say in the diagnosis, with each new one
_UNKNOWN_SAY = 0.5


class Peak(Struct):
    chart: str
    value: float
    limit: float
    sequence: int


class Leader(Struct):
    variable: str
    d: Annotated[float, Meta(description="The mean over the signals that flagged it.")]
    direction: Direction | None
    kind: ContributionKind
    share: Annotated[float, Meta(description="Of the alarm's signals, those that flagged it.")]


class Alarm(Struct, kw_only=True):
    id: int
    stream: str
    model: str
    version: Annotated[int, Meta(description="Of its latest signal, as is `recipe`.")]
    recipe: str | None = None
    state: AlarmState = "open"
    summary: str = ""
    opened_at: Annotated[datetime, Meta(description="The time of its first signal.")]
    last_signal_at: datetime
    ended_at: Annotated[datetime | None, Meta(description="When the signals stopped; null while they go on.")] = None
    first_sequence: int
    last_sequence: int
    signals: int = 0
    peak: Peak | None = None
    variables: Annotated[list[Leader], Meta(description="The leading ones first.")] = []
    diagnosis: Annotated[Diagnosis | None, Meta(description="The one that its recent signals agree on most.")] = None
    onset: Annotated[Onset | None, Meta(description="`index` and `interval` are sequences.")] = None
    acknowledged_at: datetime | None = None
    acknowledged_by: str | None = None
    resolved_at: datetime | None = None
    resolved_by: str | None = None
    cause: str | None = None
    false_alarm: bool = False
    note: str | None = None


class _Flags(Struct):
    latest: Contribution
    count: int = 0
    d: float = 0.0
    lean: int = 0  # signals where it was high, less those where it was low


class _Vote(Struct):
    latest: Diagnosis
    say: float = 0.0


class Tally(Struct):
    flags: dict[str, _Flags] = {}
    votes: dict[str, _Vote] = {}  # by label; "" for an unknown fault
    quiet: dict[str, int] = {}  # in-control verdicts since the last signal, by run
    quiet_since: datetime | None = None
    origin: tuple[str | None, str | None] | None = None  # the first signal's run and recipe, while that stretch lasts
    origin_signals: int = 0

    def add(self, signal: Observation) -> None:
        self.quiet, self.quiet_since = {}, None
        for entry in [entry for entry in signal.contributions if entry.flagged] or signal.contributions[:1]:
            flags = self.flags.get(entry.variable) or self.flags.setdefault(entry.variable, _Flags(entry))
            flags.latest, flags.count, flags.d = entry, flags.count + 1, flags.d + entry.d
            flags.lean += (entry.direction == "high") - (entry.direction == "low")
        if diagnosis := signal.diagnosis:
            for vote in self.votes.values():
                vote.say *= _FADING
            vote = self.votes.setdefault(diagnosis.label or "", _Vote(diagnosis))
            vote.latest, vote.say = diagnosis, vote.say + (diagnosis.probability or _UNKNOWN_SAY)


class StoredAlarm(Struct):
    """An alarm as it is stored. The tally is dropped when the episode ends."""

    alarm: Alarm
    tally: Tally | None


def add_signal(alarm: Alarm, tally: Tally, signal: Observation) -> None:
    tally.add(signal)
    alarm.signals, alarm.last_sequence = alarm.signals + 1, signal.sequence
    alarm.version, alarm.recipe = signal.version, signal.recipe
    alarm.last_signal_at = max(alarm.last_signal_at, signal.moment)
    for name, worst in point_of(signal).charts.items():
        peak = alarm.peak
        if worst.signals and (peak is None or worst.badness[1] > peak.value / (peak.limit or 1e-12)):
            alarm.peak = Peak(name, worst.value, worst.limit, signal.sequence)


def describe(alarm: Alarm, tally: Tally) -> None:
    """Bring the variables, the diagnosis and the summary up to date."""
    ranked = sorted(tally.flags.values(), key=lambda flags: -flags.d)
    alarm.variables, named = [], list[tuple[str, int, str | None]]()
    for flags in ranked[:MOST_VARIABLES]:
        entry, share = flags.latest, flags.count / alarm.signals
        direction = entry.direction and ("high" if flags.lean > 0 else "low" if flags.lean else entry.direction)
        alarm.variables.append(Leader(entry.variable, flags.d / flags.count, direction, entry.kind, share))
        if share >= _LEADING_SHARE or not named:
            named.append((entry.variable, mark_of(entry.kind, direction), entry.level))
    tally.votes = {label: vote for label, vote in tally.votes.items() if vote.say > 0.01}
    alarm.diagnosis = max(tally.votes.values(), key=lambda vote: vote.say).latest if tally.votes else None
    alarm.summary = movement(tuple(named[:NAMED_VARIABLES]), len(named))
    if alarm.diagnosis:
        alarm.summary += f" {suspects(alarm.diagnosis)}"
