"""One alarm for each episode of signals."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct, json

from faultlens.alarms.alarm import Alarm, StoredAlarm, Tally, add_signal, describe
from faultlens.alarms.onset import date_signal, is_checkpoint
from faultlens.diagnosis.dynamic import QUIET_ROWS
from faultlens.storage import ModelCache
from faultlens.store import alarms, outbox
from faultlens.streams.ledger import Ledger, Progress
from faultlens.streams.records import Observation

QUIET_IN_ALL = 200  # ends an episode where every run is short
QUIET_TIME = timedelta(hours=12)
_SUBSTANTIAL_SIGNALS = 3  # fewer may be the first signs of the next alarm's change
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
    progress.alarm = None
    if alarm.signals >= _SUBSTANTIAL_SIGNALS:
        progress.settled = alarm.last_sequence + 1


def _is_over(stored: StoredAlarm, verdict: Observation) -> bool:
    """Before this verdict. A line that was good when it stopped does not take its alarm into the next day."""
    was_quiet = bool(stored.tally and stored.tally.quiet)
    return stored.alarm.model != verdict.model or (
        was_quiet and verdict.moment - stored.alarm.last_signal_at > QUIET_TIME
    )


class Episodes:
    def __init__(self, ledger: Ledger, cache: ModelCache) -> None:
        self._ledger, self._cache, self._progress = ledger, cache, ledger.progress
        content = self._progress.alarm and alarms.find(ledger.connection, self._progress.alarm)
        self._ongoing = decode_alarm(content) if content else None
        self._events: list[EventType] = []
        self._to_date: int | None = None  # the signal at which the onset is due again
        self._changed = False

    def observe(self, verdict: Observation) -> None:
        """Call before the verdict is stored, since a signal gets its alarm's id here."""
        if self._ongoing and _is_over(self._ongoing, verdict):
            self._end(self._ongoing)
        stored = self._ongoing or (self._open(verdict) if verdict.status == "out_of_control" else None)
        if stored is None or (tally := stored.tally) is None:
            return
        self._changed = True
        if is_checkpoint(stored.alarm, tally, verdict):
            self._to_date = verdict.sequence
        if verdict.status == "out_of_control":
            add_signal(stored.alarm, tally, verdict)
            verdict.alarm = stored.alarm.id
        elif verdict.status == "in_control":
            run = verdict.run or ""
            tally.quiet[run], tally.quiet_since = tally.quiet.get(run, 0) + 1, tally.quiet_since or verdict.moment
            if tally.quiet[run] >= QUIET_ROWS or sum(tally.quiet.values()) >= QUIET_IN_ALL:
                self._end(stored)

    def _open(self, signal: Observation) -> StoredAlarm:
        stream = self._ledger.stream
        alarm = Alarm(
            id=alarms.reserve(self._ledger.connection, stream.id, signal.model),
            stream=stream.name,
            model=signal.model,
            version=signal.version,
            opened_at=signal.moment,
            last_signal_at=signal.moment,
            first_sequence=signal.sequence,
            last_sequence=signal.sequence,
        )
        self._progress.alarm, self._progress.open_alarms = alarm.id, self._progress.open_alarms + 1
        self._ongoing, self._events = StoredAlarm(alarm, Tally(origin=(signal.run, signal.recipe))), ["alarm.opened"]
        return self._ongoing

    def _update(self, stored: StoredAlarm) -> None:
        assert stored.tally is not None
        alarm, label = stored.alarm, stored.alarm.diagnosis and stored.alarm.diagnosis.label
        describe(alarm, stored.tally)
        if self._to_date is not None:
            alarm.onset = date_signal(self._ledger, self._cache, alarm, self._to_date)
        if not self._events and label != (alarm.diagnosis and alarm.diagnosis.label):
            self._events.append("alarm.updated")

    def _end(self, stored: StoredAlarm) -> None:
        self._update(stored)
        end_episode(self._progress, stored)
        save_alarm(self._ledger, stored, [*self._events, "alarm.ended"])
        self._ongoing, self._events, self._to_date, self._changed = None, [], None, False

    def save(self) -> None:
        if self._ongoing and self._changed:
            self._update(self._ongoing)
            save_alarm(self._ledger, self._ongoing, self._events)
