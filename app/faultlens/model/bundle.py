"""A model with the rows it was made from."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from faultlens.errors import Notice
from faultlens.model.labelled import Upload
from faultlens.model.model import Model
from faultlens.model.named_rows import NamedRows
from faultlens.model.options import FitOptions
from faultlens.tables.table import Table


class PhaseOneRows(Struct, frozen=True):
    rows: NamedRows
    options: dict[str, Any]  # enough to fit them again

    def __post_init__(self) -> None:
        FitOptions(**self.options)

    def table(self) -> Table:
        return self.rows.table(FitOptions(**self.options))


class LabelledRows(Struct, frozen=True):
    uploads: tuple[Upload, ...] = ()
    method: str = "auto"


class Bundle(Struct, frozen=True):
    """The parts are stored apart: scoring loads only the model, and versions share their rows."""

    model: Model
    phase1: PhaseOneRows
    labelled: LabelledRows

    def with_warnings(self, *notices: Notice) -> "Bundle":
        return replace(self, model=self.model.with_warnings(*notices))
