"""Reading, promoting, archiving and moving models."""

import asyncio
from typing import Annotated

from fastapi import Query, Request, Response
from pydantic import Field

from faultlens.api.bodies import JSON, idempotency_key, json_body, received, respond
from faultlens.api.openapi import IDEMPOTENT, answers, takes_file, takes_json
from faultlens.api.routing import Name, as_json, caller_of, name_like, needs, new_router
from faultlens.api.service import service_of
from faultlens.model.options import ActivateOptions, VersionNumber, VersionOptions
from faultlens.model.training.rules import Rules, rules_of
from faultlens.options import Options
from faultlens.paging import NumberedPageOptions, Page, PageOptions, page_of
from faultlens.runtime import jobs
from faultlens.store.models import Change, ModelVersion

router = new_router("Models")
EXPORT_TYPE = "application/zip"


class ModelListOptions(PageOptions):
    archived: bool = Field(False, description="List the archived models instead.")


class VersionListOptions(NumberedPageOptions, VersionOptions):
    pass


class RuleOptions(VersionOptions):
    recipe: str | None = Field(None, description="For a model fitted with `by`.")


class Promotion(Options):
    version: VersionNumber = Field(strict=True)


async def add_version(request: Request, name: str, action: str, make: jobs.Maker, options: ActivateOptions) -> Response:
    service, key = service_of(request), idempotency_key(request)
    active = await asyncio.to_thread(service.storage.models.active_version, name)
    change = Change(name, active, caller_of(request).name, action)
    async with received(request) as body:
        answer = await service.learning.run(jobs.add_version, make, service.storage, change, body, options, key)
    await service.changed()
    return Response(answer, 201, media_type=JSON)


@router.get("/models", responses=answers(Page[ModelVersion]))
@needs("read")
async def list_models(request: Request, options: Annotated[ModelListOptions, Query()]) -> Response:
    """Each model's active version, by name."""
    store = service_of(request).storage.models
    found = await asyncio.to_thread(store.list_models, options.cursor or "", options.limit + 1, options.archived)
    return as_json(page_of(found, options.limit, lambda model: model.name))


@router.get("/models/{name}", responses=answers(ModelVersion))
@needs("read")
async def read_model(request: Request, options: Annotated[VersionOptions, Query()], name: Name) -> Response:
    """A version's variables, limits, Phase-I review and diagnoser."""
    return as_json(await asyncio.to_thread(service_of(request).storage.models.describe, name, options.version))


@router.get("/models/{name}/versions", responses=answers(Page[ModelVersion]))
@needs("read")
async def list_versions(request: Request, options: Annotated[VersionListOptions, Query()], name: Name) -> Response:
    """Every version, oldest first."""
    store = service_of(request).storage.models
    if options.version:
        found = [await asyncio.to_thread(store.describe, name, options.version)]
    else:
        found = await asyncio.to_thread(
            store.list_versions, name, min(options.number or 0, 2**31 - 1), options.limit + 1
        )
    return as_json(page_of(found, options.limit, lambda model: model.version))


@router.get("/models/{name}/rules", responses=answers(Rules))
@needs("read")
async def read_rules(request: Request, options: Annotated[RuleOptions, Query()], name: Name) -> Response:
    """The diagnoser in sentences: each leaf of the tree, or each fault's typical pattern."""
    service = service_of(request)
    model = await service.model(await service.target(name, options.version))
    return as_json(await asyncio.to_thread(rules_of, model, options.recipe))


@router.put("/models/{name}/active", responses=answers(ModelVersion), openapi_extra=takes_json(Promotion(version=2)))
@needs("operate")
async def promote(request: Request, options: Annotated[Options, Query()], name: Name) -> Response:
    """Make a version the active one: promote it, roll back to it, or restore an archived model."""
    service, promotion = service_of(request), await json_body(request, Promotion)
    promoted = await asyncio.to_thread(
        service.storage.models.activate, name, promotion.version, caller_of(request).name
    )
    await service.changed()
    return as_json(promoted)


@router.get("/models/{name}/export", responses=answers(None, files=[EXPORT_TYPE]))
async def export_model(request: Request, options: Annotated[VersionOptions, Query()], name: Name) -> Response:
    """One version as a portable file. It includes the rows that the version was fitted and trained on."""
    service = service_of(request)
    target = await service.target(name, options.version)
    disposition = f'attachment; filename="{name}-v{target.version}.faultlens"'
    content = await service.batches.run(jobs.run_export, target)
    return respond(content, EXPORT_TYPE, {"Content-Disposition": disposition})


@router.post(
    "/models/{name}/import",
    status_code=201,
    responses=answers(ModelVersion, 201),
    openapi_extra=takes_file() | IDEMPOTENT,
)
async def import_model(
    request: Request, options: Annotated[ActivateOptions, Query()], name: Annotated[str, name_like("my-copy")]
) -> Response:
    """Add an exported file as a new version."""
    return await add_version(request, name, "model.import", jobs.imported, options)


@router.delete("/models/{name}", status_code=204, responses=answers(None, 204))
async def archive_model(
    request: Request, options: Annotated[Options, Query()], name: Annotated[str, name_like("my-copy")]
) -> Response:
    """Take a model out of use. Its versions are kept, and promoting one restores it."""
    service = service_of(request)
    await asyncio.to_thread(service.storage.models.archive, name, caller_of(request).name)
    await service.changed()
    return Response(status_code=204)
