"""The life of one alarm: it opens, gathers evidence, and ends when that has stopped."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Literal, Self

from msgspec import Struct, json

from faultlens.alarms.alarm import Alarm, AlarmKind, StoredAlarm, Tally, add_signal, describe
from faultlens.diagnosis.dynamic import QUIET_ROWS
from faultlens.store import alarms, outbox
from faultlens.streams.ledger import Ledger, Progress
from faultlens.streams.records import Observation

QUIET_IN_ALL = 200  # ends an episode where every run is short
QUIET_TIME = timedelta(hours=12)
_SUBSTANTIAL_SPAN = 3  # fewer verdicts may be the first signs of the next alarm's change
EventType = Literal["alarm.opened", "alarm.updated", "alarm.ended", "alarm.acknowledged", "alarm.resolved"]
decode_alarm = json.Decoder(StoredAlarm).decode


class Event(Struct):
    type: EventType
    timestamp: datetime
    data: Alarm


def save_alarm(ledger: Ledger, stored: StoredAlarm, events: Sequence[EventType]) -> None:
    alarm = stored.alarm
    listed = {name: getattr(alarm, name) for name in ("state", "first_sequence", "last_sequence", "signals")}
    alarms.save(ledger.pending, alarm.id, content=json.encode(stored), **listed)
    if events:
        outbox.enqueue(
            ledger.connection, alarm.stream, [json.encode(Event(event, ledger.now, alarm)) for event in events]
        )


def end_episode(progress: Progress, stored: StoredAlarm) -> None:
    alarm, quiet_since = stored.alarm, stored.tally.quiet_since if stored.tally else None
    alarm.ended_at, stored.tally = max(quiet_since or alarm.last_signal_at, alarm.last_signal_at), None
    if alarm.kind == "sensor":
        progress.sensor_alarms.remove(alarm.id)
        return
    progress.alarm = None
    if alarm.last_sequence - alarm.first_sequence + 1 >= _SUBSTANTIAL_SPAN:
        progress.settled = alarm.last_sequence + 1


class Episode:
    """An alarm that has not ended, within one transaction."""

    def __init__(self, ledger: Ledger, stored: StoredAlarm, events: list[EventType]) -> None:
        assert stored.tally is not None
        self.alarm, self.tally = stored.alarm, stored.tally
        self._ledger, self._stored, self._events, self.changed = ledger, stored, events, bool(events)

    @classmethod
    def load(cls, ledger: Ledger, number: int) -> Self:
        return cls(ledger, decode_alarm(alarms.find(ledger.connection, number) or b""), [])

    @classmethod
    def open(cls, ledger: Ledger, kind: AlarmKind, verdict: Observation, first: int) -> Self:
        """Open an alarm at this verdict, on evidence that began with the `first`."""
        alarm = Alarm(
            id=alarms.reserve(ledger.connection, ledger.stream.id, verdict.model),
            stream=ledger.stream.name,
            model=verdict.model,
            version=verdict.version,
            kind=kind,
            opened_at=verdict.moment,
            last_signal_at=verdict.moment,
            opened_sequence=verdict.sequence,
            first_sequence=first,
            last_sequence=verdict.sequence,
        )
        ledger.progress.open_alarms += 1
        return cls(ledger, StoredAlarm(alarm, Tally()), ["alarm.opened"])

    def is_over(self, verdict: Observation) -> bool:
        """Before this verdict. A line that was good when it stopped does not take its alarm into the next day."""
        return self.alarm.model != verdict.model or (
            bool(self.tally.quiet) and verdict.moment - self.alarm.last_signal_at > QUIET_TIME
        )

    def extend(self, verdict: Observation) -> None:
        """Take in a verdict that is evidence. Call it before the verdict is stored, since a signal gets its alarm."""
        alarm, self.changed = self.alarm, True
        self.tally.quiet, self.tally.quiet_since = {}, None
        alarm.last_sequence, alarm.last_signal_at = verdict.sequence, max(alarm.last_signal_at, verdict.moment)
        alarm.version, alarm.recipe = verdict.version, verdict.recipe
        if verdict.status == "out_of_control":
            add_signal(alarm, self.tally, verdict)
            verdict.alarm = verdict.alarm or alarm.id

    def stays_quiet(self, verdict: Observation) -> bool:
        """Take in a verdict that is no evidence, and return whether there have been enough of those to end."""
        tally, run, self.changed = self.tally, verdict.run or "", True
        tally.quiet[run], tally.quiet_since = tally.quiet.get(run, 0) + 1, tally.quiet_since or verdict.moment
        return tally.quiet[run] >= QUIET_ROWS or sum(tally.quiet.values()) >= QUIET_IN_ALL

    def save(self, ended: bool = False) -> None:
        if not (self.changed or ended):
            return
        label = self.alarm.diagnosis and self.alarm.diagnosis.label
        describe(self.alarm, self.tally)
        if not self._events and label != (self.alarm.diagnosis and self.alarm.diagnosis.label):
            self._events.append("alarm.updated")
        if ended:
            end_episode(self._ledger.progress, self._stored)
            self._events.append("alarm.ended")
        save_alarm(self._ledger, self._stored, self._events)
