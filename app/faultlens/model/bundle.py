"""A model with the rows it was made from."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from faultlens.errors import Notice
from faultlens.model.labelled import Upload
from faultlens.model.model import Model
from faultlens.model.named_rows import NamedRows


class PhaseOneRows(Struct, frozen=True):
    rows: NamedRows
    options: dict[str, Any]  # enough to fit them again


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
