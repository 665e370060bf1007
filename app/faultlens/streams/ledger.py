"""One stream within one transaction."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from msgspec import Struct, field, json

from faultlens.model.verdicts.columns import STATUSES, Status
from faultlens.store import history, receipts, streams
from faultlens.store.clock import now, to_stamp
from faultlens.store.pending import Pending
from faultlens.store.receipts import Receipt, short_hash
from faultlens.store.streams import StreamRow
from faultlens.streams.points import Point
from faultlens.streams.records import Observation, Row, observations_from

Gaps = dict[str, tuple[int, int]]  # for each variable that is missing now: since which verdict, and in how many


class Progress(Struct):
    """Where a stream stands."""

    rows: int = 0
    verdicts: int = 0
    last_seen: datetime | None = None
    status: Status | None = None
    summary: str | None = None
    scored_by: tuple[str, int] | None = field(
        default=None, name="judged_by"
    )  # the model and version of the last verdict
    epoch: int = 0  # counts their changes; a run's memory from an earlier one is void
    waiting: list[Row] = []
    unfinished: list[Point | None] = []  # one for each step
    alarm: int | None = None  # the process alarm that has not ended
    sensor_alarms: list[int] = []  # and those of sensors
    evidence: float = 0.0  # of the recent signals that have opened no alarm, in nats
    evidence_from: int = 0  # the first of them
    gaps: Gaps = {}
    run_gaps: dict[str, tuple[int, Gaps]] = {}  # the same within each recent run, after that run's last verdict
    resolved: int = 0  # counts the alarms that were resolved while they went on; each voids the cumulative sums
    settled: int = 0  # no onset lies before this verdict
    open_alarms: int = 0
    acknowledged_alarms: int = 0


class Memory(Struct, gc=False):
    epoch: int
    recipe: str | None
    numbers: bytes


class Run(Struct, gc=False):
    latest: datetime | None = None
    live: Memory | None = None
    late: Memory | None = None  # of the late rows since the last one that was on time
    sums: Memory | None = None  # the cumulative sums, of the rows that were on time


def _run_key(run: str | None) -> bytes:
    return b"" if run is None else short_hash(run.encode())


_decode_progress, _decode_run = json.Decoder(Progress).decode, json.Decoder(Run).decode


def progress_of(stream: StreamRow) -> Progress:
    return _decode_progress(stream.content)


class Ledger:
    """`stream` must have been read with its lock."""

    def __init__(self, pending: Pending, stream: StreamRow) -> None:
        self.pending, self.connection = pending, pending.connection
        self.stream, self.progress, self.now = stream, progress_of(stream), now()
        self._stamp = to_stamp(self.now)
        self._receipts: dict[bytes, Receipt] = {}
        self._runs: dict[str | None, Run] = {}

    def add(self, table: str, **values: object) -> None:
        history.append(self.pending, table, {"stream": self.stream.id, **values})

    def add_observation(self, observation: Observation) -> None:
        self.add(
            "verdicts",
            sequence=observation.sequence,
            time=to_stamp(observation.time) if observation.time else self._stamp,
            received_at=self._stamp,
            status=STATUSES.index(observation.status),
            alarm=observation.alarm,
            content=json.encode(observation),
        )

    def add_receipt(self, receipt: Receipt) -> None:
        self._receipts[receipt.key] = receipt
        self.add("receipts", received_at=self._stamp, **receipt._asdict())

    def receipts(self, keys: Sequence[bytes]) -> dict[bytes, Receipt]:
        added = {key: self._receipts[key] for key in keys if key in self._receipts}
        return receipts.find(self.connection, self.stream.id, keys) | added

    def runs(self, names: Iterable[str | None]) -> dict[str | None, Run]:
        """Changes to them are saved."""
        wanted = set(names)
        unread = {_run_key(name): name for name in wanted - self._runs.keys()}
        found = streams.find_runs(self.connection, self.stream.id, list(unread))
        self._runs |= {name: _decode_run(found[key]) if key in found else Run() for key, name in unread.items()}
        return {name: self._runs[name] for name in wanted}

    def between(self, start: int, end: int) -> list[Observation]:
        self.pending.flush()
        return observations_from(history.between(self.connection, self.stream.id, start, end))

    def by_sequence(self, sequences: Iterable[int]) -> dict[int, Observation]:
        self.pending.flush()
        found = observations_from(history.by_sequence(self.connection, self.stream.id, sorted(sequences)))
        return {observation.sequence: observation for observation in found}

    def save(self) -> None:
        """The caller flushes `pending` afterwards."""
        if self._runs:
            contents = {_run_key(name): json.encode(run) for name, run in self._runs.items()}
            streams.save_runs(self.connection, self.stream.id, contents)
        if (content := json.encode(self.progress)) != self.stream.content:
            streams.save_content(self.pending, self.stream.id, content)
