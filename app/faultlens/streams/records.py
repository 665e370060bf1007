"""What a stream keeps of each row and verdict."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, Struct, json

from faultlens.model.verdicts.columns import Status
from faultlens.model.verdicts.nested import Verdict

Cells = dict[str, Any]


class Row(Struct, gc=False):
    cells: Cells  # every column; the model's under its own spelling, and as it reads them
    id: str | None
    time: datetime | None
    run: str | None
    subgroup: str | None
    recipe: str | None
    place: int  # in its request
    number: int = 0  # in the stream
    late: bool = False


class StreamVerdict(Verdict, gc=False):
    sequence: Annotated[int, Meta(description="The verdict's number in its stream, from 0.")]
    version: int
    late: Annotated[bool, Meta(description="It is older than rows already judged, and was judged apart from them.")]
    alarm: Annotated[int | None, Meta(description="The alarm that this signal belongs to.")]


class Observation(StreamVerdict, gc=False):
    """Here `row` counts the stream's rows."""

    model: str
    received_at: datetime
    run: str | None
    rows: Annotated[list[Cells], Meta(description="The row as it was stored, or a subgroup's rows.")]

    @property
    def moment(self) -> datetime:
        return self.time or self.received_at


class Written(Struct, gc=False):
    model: str
    version: int
    status: Annotated[Status, Meta(description="The worst of the verdicts; `not_scored` while a subgroup waits.")]
    verdicts: list[StreamVerdict]


_decode = json.Decoder(Observation).decode


def observations_from(contents: Iterable[bytes]) -> list[Observation]:
    return list(map(_decode, contents))
