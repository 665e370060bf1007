"""Alarms: one for each episode of signals."""

from typing import Annotated

from fastapi import Path, Query, Request, Response

from faultlens.alarms import alarms
from faultlens.alarms.alarm import Alarm
from faultlens.alarms.options import Acknowledgement, AlarmState, Resolution
from faultlens.api.bodies import json_body
from faultlens.api.openapi import answers, takes_json
from faultlens.api.routing import as_json, caller_of, needs, new_router
from faultlens.api.service import stored
from faultlens.errors import NotFoundError, quote
from faultlens.options import Name, Options
from faultlens.paging import NumberedPageOptions, Page, page_of

router = new_router("Alarms")
AlarmId = Annotated[str, Path(pattern=r"^[0-9]{1,18}$", openapi_examples={"demo": {"value": "4"}})]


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
async def list_alarms(request: Request, options: Annotated[AlarmListOptions, Query()]) -> Response:
    """Newest first."""
    wanted = options.stream, options.state, options.model
    found = await stored(request, alarms.list_alarms, *wanted, options.number, options.limit + 1)
    return as_json(page_of(found, options.limit, lambda alarm: alarm.id))


@router.get("/alarms/{id}", responses=answers(Alarm))
@needs("read")
async def read_alarm(request: Request, options: Annotated[Options, Query()], id: AlarmId) -> Response:
    """Its onset, leading variables and diagnosis, and who worked it."""
    return as_json(await stored(request, alarms.read_alarm, _number(id)))


@router.post(
    "/alarms/{id}/acknowledge",
    responses=answers(Alarm),
    openapi_extra=takes_json(Acknowledgement(note="Checking the winder."), required=False),
)
@needs("operate")
async def acknowledge_alarm(request: Request, options: Annotated[Options, Query()], id: AlarmId) -> Response:
    """Say that someone is on it."""
    given = await json_body(request, Acknowledgement)
    return as_json(await stored(request, alarms.acknowledge, _number(id), given, caller_of(request).name))


@router.post(
    "/alarms/{id}/resolve",
    responses=answers(Alarm),
    openapi_extra=takes_json(Resolution(cause="take_up_speed:low", note="The winder's belt slipped.")),
)
@needs("operate")
async def resolve_alarm(request: Request, options: Annotated[Options, Query()], id: AlarmId) -> Response:
    """Close it with its true cause, which `train?from_alarms=true` learns from, or as a false alarm."""
    given = await json_body(request, Resolution)
    return as_json(await stored(request, alarms.resolve, _number(id), given, caller_of(request).name))
