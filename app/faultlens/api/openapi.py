"""The OpenAPI document: FastAPI describes the options, and msgspec the answers."""

import json
from collections.abc import Iterable
from typing import Any

import msgspec
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel

from faultlens.api.bodies import JSON
from faultlens.api.errors import PROBLEM_TYPE, Problem
from faultlens.api.routing import DirectRoute

_REFERENCE = "#/components/schemas/{name}"
_FILE = {"type": "string", "format": "binary"}
_UPLOAD = {"schema": {"type": "object", "properties": {"file": _FILE}, "required": ["file"]}}
_ROW = {"type": "object", "additionalProperties": {"type": ["number", "string", "boolean", "null"]}}
_TABLE = {
    "description": "Rows of named values. Columns bind by name, and unused ones are passed over.",
    "anyOf": [
        {
            "type": "object",
            "properties": {"observations": {"type": "array", "items": _ROW}},
            "required": ["observations"],
        },
        {"type": "array", "items": _ROW},
        {
            "type": "object",
            "properties": {
                "columns": {"type": "array", "items": {"type": "string"}},
                "data": {"type": "array", "items": {"type": "array", "items": _ROW["additionalProperties"]}},
            },
            "required": ["columns", "data"],
        },
        _ROW,
    ],
}
IDEMPOTENT = {
    "parameters": [
        {
            "name": "Idempotency-Key",
            "in": "header",
            "schema": {"type": "string"},
            "description": "A retry with the same key gets the first answer, and stores nothing twice.",
        }
    ]
}
_components: dict[str, Any] = {"Table": _TABLE}


def _schema(kind: object) -> dict[str, Any]:
    (schema,), components = msgspec.json.schema_components([kind], ref_template=_REFERENCE)
    for name, component in components.items():
        assert _components.setdefault(name, component) == component, f"two answers are named {name}"
    return schema


def answers(kind: object, status: int = 200, files: Iterable[str] = ()) -> dict[int | str, dict[str, Any]]:
    content = {JSON: {"schema": _schema(kind)}} if kind else {}
    content |= {media_type: {"schema": _FILE} for media_type in files}
    problems = {"content": {PROBLEM_TYPE: {"schema": _schema(Problem)}}}
    return {
        status: {"content": content} if content else {},
        "4XX": {"description": "The request was refused, and nothing was stored.", **problems},
        "5XX": {
            "description": "The service could not do the work. Treat the rows as not scored.",
            **problems,
        },
    }


def _takes(content: dict[str, Any], description: str = "", required: bool = True) -> dict[str, Any]:
    return {"requestBody": {"required": required, "description": description, "content": content}}


def takes_table(lines: list[str], required: bool = True) -> dict[str, Any]:
    """`lines` is the example, as plain CSV."""
    header, *rows = (line.split(",") for line in lines)
    cells = [[json.loads(cell) if cell[0].isdigit() else cell for cell in row] for row in rows]
    example = {"observations": [dict(zip(header, row, strict=True)) for row in cells]}
    return _takes(
        {
            JSON: {"schema": {"$ref": _REFERENCE.format(name="Table")}, "example": example},
            "text/csv": {"schema": {"type": "string"}, "example": "\n".join(lines)},
            "multipart/form-data": _UPLOAD,
            "application/octet-stream": {"schema": _FILE},
        },
        "JSON, CSV, xlsx, Parquet or Arrow, gzipped or not. To pick a file from disk, choose multipart/form-data.",
        required,
    )


def takes_file() -> dict[str, Any]:
    return _takes({"multipart/form-data": _UPLOAD, "application/octet-stream": {"schema": _FILE}})


def takes_json(example: BaseModel, required: bool = True) -> dict[str, Any]:
    shown = example.model_dump(mode="json", exclude_unset=True)
    return _takes({JSON: {"schema": example.model_json_schema(), "example": shown}}, required=required)


def _tidy_option(schema: dict[str, Any]) -> None:
    """A query string has no null. Swagger UI would also send an empty default as a value."""
    choices = [choice for choice in schema.pop("anyOf", ()) if choice != {"type": "null"}]
    schema.update(*choices[:1])
    for repeated in ("title", "description"):
        schema.pop(repeated, None)
    if schema.get("default") == []:
        del schema["default"]


def build_spec(app: FastAPI) -> dict[str, Any]:
    spec = get_openapi(title=app.title, version=app.version, description=app.description, routes=app.routes)
    for route in app.routes:
        if not (isinstance(route, DirectRoute) and route.include_in_schema and route.methods):
            continue
        operation = spec["paths"][route.path][min(route.methods).lower()]
        for parameter in operation.get("parameters", ()):
            _tidy_option(parameter["schema"])
        if route.role:
            operation["security"] = [{"bearer": []}, {"apiKey": []}, {}]
            operation["description"] += f"\n\nRole: `{route.role}`."
    spec["components"] = {
        "schemas": dict(sorted(_components.items())),
        "securitySchemes": {
            "bearer": {"type": "http", "scheme": "bearer"},
            "apiKey": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
        },
    }
    return spec
