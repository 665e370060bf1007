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


def save_alarm(ledger: Ledger, kept: StoredAlarm, events: Sequence[EventType]) -> None:
    alarm = kept.alarm
    listed = {name: getattr(alarm, name) for name in ("state", "first_sequence", "last_sequence", "signals")}
    alarms.save(ledger.pending, alarm.id, content=json.encode(kept), **listed)
    if events:
        outbox.enqueue(
            ledger.connection, alarm.stream, [json.encode(Event(event, ledger.now, alarm)) for event in events]
        )


def end_episode(progress: Progress, kept: StoredAlarm) -> None:
    alarm, quiet_since = kept.alarm, kept.tally.quiet_since if kept.tally else None
    alarm.ended_at, kept.tally = max(quiet_since or alarm.last_signal_at, alarm.last_signal_at), None
    progress.alarm = None
    if alarm.signals >= _SUBSTANTIAL_SIGNALS:
        progress.settled = alarm.last_sequence + 1


def _is_over(kept: StoredAlarm, verdict: Observation) -> bool:
    """Before this verdict. A line that was good when it stopped does not take its alarm into the next day."""
    was_quiet = bool(kept.tally and kept.tally.quiet)
    return kept.alarm.model != verdict.model or (was_quiet and verdict.moment - kept.alarm.last_signal_at > QUIET_TIME)


class Episodes:
    def __init__(self, ledger: Ledger, cache: ModelCache) -> None:
        self._ledger, self._cache, self._progress = ledger, cache, ledger.progress
        stored = self._progress.alarm and alarms.find(ledger.connection, self._progress.alarm)
        self._kept = decode_alarm(stored) if stored else None
        self._events: list[EventType] = []
        self._to_date: int | None = None  # the signal at which the onset is due again
        self._changed = False

    def observe(self, verdict: Observation) -> None:
        """Call before the verdict is stored, since a signal gets its alarm's id here."""
        if self._kept and _is_over(self._kept, verdict):
            self._end(self._kept)
        kept = self._kept or (self._open(verdict) if verdict.status == "out_of_control" else None)
        if kept is None or (tally := kept.tally) is None:
            return
        self._changed = True
        if is_checkpoint(kept.alarm, tally, verdict):
            self._to_date = verdict.sequence
        if verdict.status == "out_of_control":
            add_signal(kept.alarm, tally, verdict)
            verdict.alarm = kept.alarm.id
        elif verdict.status == "in_control":
            run = verdict.run or ""
            tally.quiet[run], tally.quiet_since = tally.quiet.get(run, 0) + 1, tally.quiet_since or verdict.moment
            if tally.quiet[run] >= QUIET_ROWS or sum(tally.quiet.values()) >= QUIET_IN_ALL:
                self._end(kept)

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
        self._kept, self._events = StoredAlarm(alarm, Tally(origin=(signal.run, signal.recipe))), ["alarm.opened"]
        return self._kept

    def _update(self, kept: StoredAlarm) -> None:
        assert kept.tally is not None
        alarm, label = kept.alarm, kept.alarm.diagnosis and kept.alarm.diagnosis.label
        describe(alarm, kept.tally)
        if self._to_date is not None:
            alarm.onset = date_signal(self._ledger, self._cache, alarm, self._to_date)
        if not self._events and label != (alarm.diagnosis and alarm.diagnosis.label):
            self._events.append("alarm.updated")

    def _end(self, kept: StoredAlarm) -> None:
        self._update(kept)
        end_episode(self._progress, kept)
        save_alarm(self._ledger, kept, [*self._events, "alarm.ended"])
        self._kept, self._events, self._to_date, self._changed = None, [], None, False

    def save(self) -> None:
        if self._kept and self._changed:
            self._update(self._kept)
            save_alarm(self._ledger, self._kept, self._events)
