"""What a version says about itself."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from faultlens.errors import Notice


class Variable(Struct, frozen=True):
    name: str
    kind: Literal["numeric"]
    mean: float | None
    sd: Annotated[float | None, Meta(description="Null for a constant or dependent column.")]


class Ignored(Struct, frozen=True):
    name: str
    reason: str


class Roles(Struct, frozen=True):
    id: str | None
    time: str | None
    run: str | None


class Setting(Struct, frozen=True):
    """A machine setting. Within `tolerance` of `nominal` it counts as right."""

    name: str
    nominal: float
    tolerance: float


class ChartLimit(Struct, frozen=True):
    limit: float
    basis: Annotated[str, Meta(description="The distribution, rows and alpha behind the limit.")]


class Outlier(Struct, frozen=True):
    row: int
    id: str | None
    value: float


class PhaseOneReview(Struct, frozen=True):
    """The fitted rows that stand out. If they were not normal running, refit with `exclude`."""

    limit: float
    basis: str
    outlier_count: int
    outliers: Annotated[tuple[Outlier, ...], Meta(description="In row order; at most the 10,000 largest.")]
    excluded: Annotated[tuple[int, ...], Meta(description="The rows that `exclude` left out.")]


class LabelRows(Struct, frozen=True):
    label: str
    rows: int


class HeldBack(Struct, frozen=True):
    label: str
    rows: int
    reason: str


class Candidate(Struct, frozen=True):
    method: str
    cross_validated_accuracy: float | None


class DiagnoserReport(Struct, frozen=True):
    method: str
    parameters: tuple[str, ...]
    cross_validated_accuracy: Annotated[
        float | None, Meta(description="Held-out signalling rows whose set of parameters was exactly right.")
    ]
    rows: int
    labels: tuple[LabelRows, ...]
    held_back: Annotated[tuple[HeldBack, ...], Meta(description="Labels that are stored but were not learned.")]
    candidates: tuple[Candidate, ...]


class Report(Struct, frozen=True, kw_only=True):
    rows: int
    alpha: float
    variables: tuple[Variable, ...]
    ignored: tuple[Ignored, ...]
    roles: Roles
    settings: tuple[Setting, ...]
    charts: dict[str, ChartLimit]
    phase1: PhaseOneReview
    diagnoser: DiagnoserReport | None
    warnings: tuple[Notice, ...]
