"""The main job: fit, train, score, evaluate, onset."""

from typing import Annotated

from fastapi import Query, Request, Response

from faultlens.api import examples, jobs
from faultlens.api.bodies import JSON, SMALL_BODY, answer_format, header, received, respond
from faultlens.api.routing import Name, new_router
from faultlens.api.service import service_of
from faultlens.api.spec import answers, takes_table
from faultlens.model.answer import Scored
from faultlens.model.answering import Order
from faultlens.model.evaluate import Evaluation
from faultlens.model.onset import Dated
from faultlens.model.options import EvaluateOptions, FitOptions, OnsetOptions, ScoreOptions, TrainOptions
from faultlens.store.models import ModelVersion
from faultlens.tables.read import is_plain_text
from faultlens.tables.write import WRITERS

router = new_router("Diagnosis")


@router.post(
    "/models/{name}/fit",
    status_code=201,
    responses=answers(ModelVersion, 201),
    openapi_extra=takes_table(examples.NORMAL_ROWS),
)
async def fit(request: Request, options: Annotated[FitOptions, Query()], name: Name) -> Response:
    """Learn normal running from the rows of a good period (Phase I), as a new version.

    A refit trains the diagnoser again on the stored fault rows, or says why it cannot.
    """
    service = service_of(request)
    change = await service.begin_change(name)
    return await service.add_version(request, jobs.run_fit, change, options)


@router.post(
    "/models/{name}/train",
    status_code=201,
    responses=answers(ModelVersion, 201),
    openapi_extra=takes_table(examples.FAULT_ROWS),
)
async def train(request: Request, options: Annotated[TrainOptions, Query()], name: Name) -> Response:
    """Learn to name the faulty parameter from labelled rows, as a new version.

    The rows are added to those of earlier calls. The example's faults are simulated.
    """
    service = service_of(request)
    change, base = await service.begin_change(name), await service.target(name, options.version)
    return await service.add_version(request, jobs.run_train, change, base.version, options)


@router.post(
    "/models/{name}/score",
    responses=answers(Scored, files=WRITERS),
    openapi_extra=takes_table(examples.NEW_ROWS),
)
async def score(request: Request, options: Annotated[ScoreOptions, Query()], name: Name) -> Response:
    """Judge rows: out of control or not, which measurements moved, which parameter is to blame. Stores nothing."""
    service, media_type = service_of(request), answer_format(header(request, b"accept"))
    target = await service.target(name, options.version)
    order = Order(name, target.version, options, media_type)
    async with received(request) as body:
        content = body.content
        if isinstance(content, bytes) and len(content) <= SMALL_BODY and is_plain_text(content, body.content_type):
            model = await service.model(target)
            answer = await service.gatherer.answer(model, model.read(body.table(options), options, {}), order)
            return Response(answer, media_type=media_type)
        return respond(await service.batches.run(jobs.run_score, target, body, order), media_type)


@router.post("/models/{name}/evaluate", responses=answers(Evaluation), openapi_extra=takes_table(examples.TEST_ROWS))
async def evaluate(request: Request, options: Annotated[EvaluateOptions, Query()], name: Name) -> Response:
    """Measure detection and diagnosis on labelled rows. Use rows that the model was not trained on."""
    service = service_of(request)
    target = await service.target(name, options.version)
    async with received(request) as body:
        return Response(await service.batches.run(jobs.run_evaluate, target, body, options), media_type=JSON)


@router.post("/models/{name}/onset", responses=answers(Dated), openapi_extra=takes_table(examples.CHANGING_ROWS))
async def onset(request: Request, options: Annotated[OnsetOptions, Query()], name: Name) -> Response:
    """Find when a change began, in rows that are in time order and end at or after a signal."""
    service = service_of(request)
    target = await service.target(name, options.version)
    async with received(request) as body:
        return Response(await service.batches.run(jobs.run_onset, target, body, options), media_type=JSON)
