"""What a version says about itself."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from msgspec import Meta, Struct

from faultlens.errors import BadInputError, Notice
from faultlens.model.options import RoleOptions
from faultlens.onset.network import NetworkReport
from faultlens.phase1.review import PhaseOneReview
from faultlens.tables.table import Table


class Variable(Struct, frozen=True):
    name: str
    kind: Literal["numeric", "categorical"]
    mean: float | None
    sd: Annotated[float | None, Meta(description="Null for a category, a constant or a dependent column.")]
    drifting: Annotated[bool, Meta(description="If so, `mean` and `sd` are of its change from row to row.")]
    levels: tuple[str, ...] | None


class Ignored(Struct, frozen=True):
    name: str
    reason: str


class Roles(Struct, frozen=True):
    id: str | None
    time: str | None
    run: str | None
    subgroup: str | None
    subgroup_size: int | None
    by: str | None = None

    def column(self, table: Table, role: str, asked: RoleOptions) -> str | None:
        """A column that the request names must be there. One named at fit is used if it is."""
        usual: str | None = getattr(self, role)
        named: str | None = getattr(asked, role)
        return named or (usual and table.find(usual))

    def check_subgroups(self, asked: RoleOptions) -> None:
        if asked.subgroup and not (self.subgroup or self.subgroup_size):
            raise BadInputError("This model was fitted on single rows. Fit one with `subgroup` to score subgroups.")


class Setting(Struct, frozen=True):
    """A machine setting. Within `tolerance` of `nominal` it counts as right."""

    name: str
    nominal: float
    tolerance: float


class ChartLimit(Struct, frozen=True):
    limit: float
    basis: Annotated[str, Meta(description="The distribution, rows and alpha behind the limit.")]
    alpha: Annotated[float, Meta(description="This chart's share of the model's alpha.")]
    lone_limit: Annotated[float | None, Meta(description="For the first row of a run, where it differs.")]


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


class Confusion(Struct, frozen=True):
    actual: str
    predicted: Annotated[str | None, Meta(description="Null for an unknown fault.")]
    rows: int

    @classmethod
    def listed(cls, counts: Mapping[tuple[str, str | None], int]) -> tuple[Self, ...]:
        return tuple(cls(*pair, rows) for pair, rows in sorted(counts.items(), key=lambda item: (item[0][0], -item[1])))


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
    confusion: Annotated[tuple[Confusion, ...], Meta(description="Of the held-out signalling rows.")] = ()


class Recipe(Struct, frozen=True):
    """One value of the `by` column, with its own baseline."""

    name: str
    rows: int
    subgroups: int | None
    variables: tuple[Variable, ...]
    settings: tuple[Setting, ...]
    charts: dict[str, ChartLimit]
    phase1: PhaseOneReview
    diagnoser: DiagnoserReport | None


class Report(Struct, frozen=True, kw_only=True):
    rows: int
    subgroups: int | None
    alpha: float
    variables: tuple[Variable, ...]
    ignored: tuple[Ignored, ...]
    roles: Roles
    settings: tuple[Setting, ...]
    charts: dict[str, ChartLimit]
    choices: Annotated[tuple[str, ...], Meta(description="What Phase I showed, and what was chosen because of it.")]
    phase1: PhaseOneReview
    diagnoser: DiagnoserReport | None
    network: NetworkReport | None
    warnings: tuple[Notice, ...]
    recipes: Annotated[tuple[Recipe, ...], Meta(description="Empty without `by`.")] = ()
