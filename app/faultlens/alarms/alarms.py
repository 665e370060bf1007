"""Reading alarms, and working them: acknowledge, then resolve."""

from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from faultlens.alarms.alarm import Alarm, StoredAlarm
from faultlens.alarms.episodes import decode_alarm, end_episode, save_alarm
from faultlens.alarms.options import Acknowledgement, AlarmState, Resolution
from faultlens.diagnosis.labels import faults_of, label_key, label_of
from faultlens.errors import BadInputError, ConflictError, NotFoundError, quote
from faultlens.storage import Storage
from faultlens.store import alarms, audit, streams
from faultlens.store.pending import Pending
from faultlens.streams.ledger import Ledger

_NO_FAULT = ("normal", "false_alarm", "false-alarm")


def _existing(connection: sa.Connection, number: int) -> StoredAlarm:
    if (stored := alarms.find(connection, number)) is None:
        raise NotFoundError(f"There is no alarm {number}. GET /v1/alarms lists them.")
    return decode_alarm(stored)


def read_alarm(storage: Storage, number: int) -> Alarm:
    with storage.transaction() as connection:
        return _existing(connection, number).alarm


def list_alarms(
    storage: Storage,
    stream: str | None,
    state: AlarmState | None,
    model: str | None,
    before: int | None,
    limit: int | None,
) -> list[Alarm]:
    with storage.transaction() as connection:
        number = stream and streams.existing(connection, stream).id
        found = alarms.newest(connection, before, limit, stream=number, state=state, model=model)
    return [decode_alarm(stored).alarm for stored in found]


@contextmanager
def _working(storage: Storage, number: int) -> Iterator[tuple[Ledger, StoredAlarm]]:
    with storage.transaction(writes=True) as connection:
        ledger = Ledger(
            Pending(connection), streams.existing(connection, _existing(connection, number).alarm.stream, locked=True)
        )
        stored = _existing(connection, number)  # again, now that no write can change it
        before = stored.alarm.state
        yield ledger, stored
        for change, state in ((-1, before), (1, stored.alarm.state)):
            ledger.progress.open_alarms += change * (state == "open")
            ledger.progress.acknowledged_alarms += change * (state == "acknowledged")
        ledger.save()
        ledger.pending.flush()


def acknowledge(storage: Storage, number: int, given: Acknowledgement, actor: str) -> Alarm:
    """A second call changes nothing, so it is safe to retry."""
    with _working(storage, number) as (ledger, stored):
        alarm = stored.alarm
        if alarm.state == "resolved":
            raise ConflictError(f"Alarm {number} is already resolved, so it needs no acknowledging.")
        if alarm.state == "open":
            alarm.state, alarm.acknowledged_at, alarm.acknowledged_by = "acknowledged", ledger.now, actor
            alarm.note = given.note
            save_alarm(ledger, stored, ["alarm.acknowledged"])
            audit.record(ledger.connection, actor, "alarm.acknowledge", number, stream=alarm.stream, note=given.note)
    return alarm


def resolve(storage: Storage, number: int, given: Resolution, actor: str) -> Alarm:
    """It ends the episode too, so a fault that goes on raises a new alarm."""
    cause = given.cause and label_of(faults_of(given.cause))
    false_alarm = given.false_alarm or label_key(cause or "") in _NO_FAULT
    if false_alarm and cause and label_key(cause) not in _NO_FAULT:
        raise BadInputError(f"A false alarm has no cause, but {quote(cause)} is given. Send one or the other.")
    with _working(storage, number) as (ledger, stored):
        alarm = stored.alarm
        outcome = cause, false_alarm, alarm.note if given.note is None else given.note
        if alarm.state == "resolved" and outcome == (alarm.cause, alarm.false_alarm, alarm.note):
            return alarm
        if alarm.state == "resolved" and not given.correction:
            raise ConflictError(
                f"Alarm {number} was resolved otherwise by {quote(alarm.resolved_by)}. "
                'Add "correction": true to change that.'
            )
        ongoing = alarm.ended_at is None
        if ongoing:
            end_episode(ledger.progress, stored)
        if ongoing and alarm.kind == "process":
            ledger.progress.settled, ledger.progress.resolved = alarm.last_sequence + 1, ledger.progress.resolved + 1
        alarm.state, alarm.resolved_at, alarm.resolved_by = "resolved", ledger.now, actor
        alarm.cause, alarm.false_alarm, alarm.note = outcome
        save_alarm(ledger, stored, ["alarm.ended", "alarm.resolved"] if ongoing else ["alarm.resolved"])
        detail = {"stream": alarm.stream, "cause": cause, "false_alarm": false_alarm, "note": given.note}
        audit.record(ledger.connection, actor, "alarm.resolve", number, **detail)
    return alarm
