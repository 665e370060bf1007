"""The main job: fit, train, score, evaluate, onset."""

from pathlib import Path
from typing import Annotated

from fastapi import Query, Request, Response

from faultlens.api import examples, metrics
from faultlens.api.bodies import JSON, answer_format, received, respond
from faultlens.api.openapi import IDEMPOTENT, answers, takes_table
from faultlens.api.routes.models import add_version
from faultlens.api.routing import Name, needs, new_router
from faultlens.api.service import service_of
from faultlens.model.fitting.preview import Preview
from faultlens.model.options import EvaluateOptions, FitOptions, OnsetOptions, ScoreOptions
from faultlens.model.verdicts.answer import ScoreRequest
from faultlens.model.verdicts.nested import Scored
from faultlens.runtime import jobs
from faultlens.runtime.jobs import Dated, Evaluation
from faultlens.store.models import ModelVersion
from faultlens.streams.options import RefitOptions, RetrainOptions
from faultlens.tables.write import WRITERS

router = new_router("Diagnosis")


@router.post(
    "/models/{name}/fit",
    status_code=201,
    responses=answers(ModelVersion, 201),
    openapi_extra=takes_table(examples.NORMAL_ROWS, required=False) | IDEMPOTENT,
)
@needs("operate")
async def fit(request: Request, options: Annotated[RefitOptions, Query()], name: Name) -> Response:
    """Learn normal running from the rows of a good period (Phase I), as a new version.

    A refit trains the diagnoser again on the stored fault rows, or says why it cannot.
    """
    return await add_version(request, name, "model.fit", jobs.fitted, options)


@router.post(
    "/models/{name}/train",
    status_code=201,
    responses=answers(ModelVersion, 201),
    openapi_extra=takes_table(examples.FAULT_ROWS, required=False) | IDEMPOTENT,
)
@needs("operate")
async def train(request: Request, options: Annotated[RetrainOptions, Query()], name: Name) -> Response:
    """Learn to name the faulty parameter from labelled rows, as a new version.

    The rows are added to those of earlier calls. The example's faults are simulated.
    """
    await service_of(request).target(name, options.version)  # a wrong name is refused before the upload
    return await add_version(request, name, "model.train", jobs.trained, options)


@router.post(
    "/models/{name}/score",
    responses=answers(Scored, files=WRITERS),
    openapi_extra=takes_table(examples.NEW_ROWS),
)
@needs("read")
async def score(request: Request, options: Annotated[ScoreOptions, Query()], name: Name) -> Response:
    """Judge rows: out of control or not, which measurements moved, which parameter is to blame. Stores nothing."""
    service, media_type = service_of(request), answer_format(request)
    target = await service.target(name, options.version)
    order = ScoreRequest(name, target.version, options, media_type)
    async with received(request) as body:
        answer: bytes | Path
        if body.is_small:
            answer, counts = await service.micro_batcher.answer(await service.model(target), body.table(options), order)
        else:
            answer, counts = await service.batches.run(jobs.run_score, target, body, order)
    metrics.count_verdicts(name, counts)
    return respond(answer, media_type)


@router.post("/models/{name}/evaluate", responses=answers(Evaluation), openapi_extra=takes_table(examples.TEST_ROWS))
@needs("read")
async def evaluate(request: Request, options: Annotated[EvaluateOptions, Query()], name: Name) -> Response:
    """Measure detection and diagnosis on labelled rows. Use rows that the model was not trained on."""
    service = service_of(request)
    target = await service.target(name, options.version)
    async with received(request) as body:
        return Response(await service.batches.run(jobs.run_evaluate, target, body, options), media_type=JSON)


@router.post("/models/{name}/onset", responses=answers(Dated), openapi_extra=takes_table(examples.CHANGING_ROWS))
@needs("read")
async def onset(request: Request, options: Annotated[OnsetOptions, Query()], name: Name) -> Response:
    """Find when a change began, in rows that are in time order and end at or after a signal."""
    service = service_of(request)
    target = await service.target(name, options.version)
    async with received(request) as body:
        return Response(await service.batches.run(jobs.run_onset, target, body, options), media_type=JSON)


@router.post("/preview", responses=answers(Preview), openapi_extra=takes_table(examples.NORMAL_ROWS))
@needs("read")
async def preview(request: Request, options: Annotated[FitOptions, Query()]) -> Response:
    """Try a fit and store nothing: how each column is read, and the Phase-I chart."""
    async with received(request) as body:
        return Response(await service_of(request).learning.run(jobs.run_preview, body, options), media_type=JSON)
