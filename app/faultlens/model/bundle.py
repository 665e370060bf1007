"""A model with the rows it was made from."""

from collections.abc import Collection, Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from faultlens.arrays import require
from faultlens.errors import Notice
from faultlens.model.named_rows import NamedRows
from faultlens.model.options import FitOptions
from faultlens.model.partition import Model
from faultlens.model.recipe_report import joint_report
from faultlens.model.recipes import AnyModel, Recipes
from faultlens.model.report import Report
from faultlens.model.training.labelled import Upload
from faultlens.tables.table import Table


class PhaseOneRows(Struct, frozen=True):
    rows: NamedRows
    options: dict[str, Any]  # enough to fit them again
    whole: bool = True  # of a very large Phase I, only the first rows are kept

    def __post_init__(self) -> None:
        FitOptions(**self.options)

    def table(self) -> Table:
        return self.rows.table(FitOptions(**self.options))


AnyPhaseOne = PhaseOneRows | tuple[PhaseOneRows, ...]


class LabelledRows(Struct, frozen=True):
    uploads: tuple[Upload, ...] = ()
    method: str = "auto"


def _without(report: Report, codes: Collection[str]) -> Report:
    return replace(report, warnings=tuple(notice for notice in report.warnings if notice.code not in codes))


class Bundle(Struct, frozen=True):
    """The parts are stored apart: scoring loads only the model, and versions share their rows."""

    model: Model
    phase1: PhaseOneRows
    labelled: LabelledRows

    def by_recipe(self) -> dict[str | None, "Bundle"]:
        return {None: self}

    def with_parts(self, parts: Mapping[str | None, "Bundle"]) -> "Bundle":
        return parts[None]

    def with_warnings(self, *notices: Notice) -> "Bundle":
        return replace(self, model=self.model.with_warnings(*notices))

    def without_warnings(self, codes: Collection[str]) -> "Bundle":
        return replace(self, model=replace(self.model, report=_without(self.model.report, codes)))


class RecipeBundle(Struct, frozen=True):
    """The recipes share their labelled rows."""

    model: Recipes
    phase1: tuple[PhaseOneRows, ...]
    labelled: LabelledRows

    def by_recipe(self) -> dict[str | None, Bundle]:
        parts = zip(self.model.column.levels, self.model.models, self.phase1, strict=True)
        return {recipe: Bundle(model, phase1, self.labelled) for recipe, model, phase1 in parts}

    def with_parts(self, parts: Mapping[str | None, Bundle]) -> "RecipeBundle":
        column, listed = self.model.column, list(parts.values())
        models = tuple(part.model for part in listed)
        recipes = Recipes(column, models, joint_report(self.model.report, column.levels, models))
        return RecipeBundle(recipes, tuple(part.phase1 for part in listed), listed[0].labelled)

    def with_warnings(self, *notices: Notice) -> "RecipeBundle":
        report = replace(self.model.report, warnings=(*self.model.report.warnings, *notices))
        return replace(self, model=self.model._replace(report=report))

    def without_warnings(self, codes: Collection[str]) -> "RecipeBundle":
        return replace(self, model=self.model._replace(report=_without(self.model.report, codes)))


AnyBundle = Bundle | RecipeBundle


class Stored(Struct, frozen=True):
    """Either kind of bundle, as it is read from a file or the database."""

    model: AnyModel
    phase1: AnyPhaseOne
    labelled: LabelledRows

    def __post_init__(self) -> None:
        self.bundle()

    def bundle(self) -> AnyBundle:
        if isinstance(self.model, Model) and isinstance(self.phase1, PhaseOneRows):
            return Bundle(self.model, self.phase1, self.labelled)
        if isinstance(self.model, Model) or isinstance(self.phase1, PhaseOneRows):
            raise ValueError("inconsistent recipes")
        self.model.check()
        require(len(self.phase1) == len(self.model.models), "recipes")
        return RecipeBundle(self.model, self.phase1, self.labelled)
