"""A stream raises one alarm for each episode of signals, and these routes read and work them."""

from typing import Annotated

from fastapi import Path, Response

from faultlens.alarms import alarms
from faultlens.alarms.alarm import Alarm
from faultlens.alarms.options import Acknowledgement, AlarmState, Resolution
from faultlens.api.auth import needs
from faultlens.api.bodies import as_json
from faultlens.api.dependencies import CurrentCaller, FromQuery, RunningService, from_json, new_router
from faultlens.api.openapi import answers, takes_json
from faultlens.errors import NotFoundError, quote
from faultlens.options import Name
from faultlens.paging import NumberedPageOptions, Page, page_of

router = new_router("Alarms")
# The pattern is only documented, since any other id is answered with a 404.
AlarmId = Annotated[
    str, Path(json_schema_extra={"pattern": r"^[0-9]{1,18}$"}, openapi_examples={"demo": {"value": "4"}})
]


class AlarmListOptions(NumberedPageOptions):
    stream: Name | None = None
    state: AlarmState | None = None
    model: Name | None = None


def _number(text: str) -> int:
    if not text.isdecimal() or len(text) > 18:
        raise NotFoundError(f"There is no alarm {quote(text)}. An alarm's id is a number.")
    return int(text)


@router.get("/alarms", responses=answers(Page[Alarm]))
@needs("read")
async def list_alarms(service: RunningService, options: Annotated[AlarmListOptions, FromQuery]) -> Response:
    """Newest first."""
    wanted = options.stream, options.state, options.model
    found = await service.in_thread(alarms.list_alarms, *wanted, options.number, options.limit + 1)
    return as_json(page_of(found, options.limit, lambda alarm: alarm.id))


@router.get("/alarms/{id}", responses=answers(Alarm))
@needs("read")
async def read_alarm(service: RunningService, id: AlarmId) -> Response:
    """Its onset, leading variables and diagnosis, and who worked it."""
    return as_json(await service.in_thread(alarms.read_alarm, _number(id)))


@router.post(
    "/alarms/{id}/acknowledge",
    responses=answers(Alarm),
    openapi_extra=takes_json(Acknowledgement(note="Checking the winder."), required=False),
)
@needs("operate")
async def acknowledge_alarm(
    service: RunningService,
    caller: CurrentCaller,
    id: AlarmId,
    acknowledgement: Annotated[Acknowledgement, from_json(Acknowledgement)],
) -> Response:
    """Say that someone is on it."""
    return as_json(await service.in_thread(alarms.acknowledge, _number(id), acknowledgement, caller.name))


@router.post(
    "/alarms/{id}/resolve",
    responses=answers(Alarm),
    openapi_extra=takes_json(Resolution(cause="take_up_speed:low", note="The winder's belt slipped.")),
)
@needs("operate")
async def resolve_alarm(
    service: RunningService,
    caller: CurrentCaller,
    id: AlarmId,
    resolution: Annotated[Resolution, from_json(Resolution)],
) -> Response:
    """Close it with its true cause, which `train?from_alarms=true` learns from, or as a false alarm."""
    return as_json(await service.in_thread(alarms.resolve, _number(id), resolution, caller.name))
