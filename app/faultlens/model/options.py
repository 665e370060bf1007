"""The options of each operation. The descriptions are the API's documentation."""

from typing import Annotated, Literal

from pydantic import Field

from faultlens.charts.chart import LimitMethod
from faultlens.charts.ram import FlagRule
from faultlens.tables.options import Options, ReadOptions

VersionNumber = Annotated[int, Field(ge=1, le=2**31 - 1)]


class VersionOptions(Options):
    version: VersionNumber | None = Field(None, description="The version to use. Default: the active one.")


class ActivateOptions(Options):
    activate: bool | None = Field(
        None,
        description="Whether the new version becomes active. "
        "Default: yes, unless it changes the columns or loses the diagnoser.",
    )


class RoleOptions(Options):
    id: str | None = Field(None, description="The column that identifies a row. Verdicts repeat it.")
    time: str | None = Field(None, description="The column of times. Verdicts repeat it, in UTC.")
    run: str | None = Field(None, description="The column that marks independent stretches of time.")


class SheetOptions(Options):
    parameters: tuple[str, ...] = Field(
        (), description="Columns of machine settings. They are never monitored, and can stand in for labels."
    )
    nominal: tuple[str, ...] = Field(
        (), description="A setting's right value, as `take_up_speed:700`. Default: its Phase-I value."
    )


class LabelOptions(Options):
    label: str = Field("label", description="The column of labels, such as `speed:low+temperature:high`.")
    normal: str = Field("normal", description="The label of fault-free rows.")


class _Fitting(Options):
    alpha: float = Field(
        0.0027, ge=1e-12, le=0.5, description="The share of in-control verdicts that signal, over all charts."
    )
    variables: tuple[str, ...] = Field((), description="Monitor only these columns.")
    ignore: tuple[str, ...] = Field((), description="Do not monitor these columns.")
    exclude: tuple[str, ...] = Field(
        (), description="Rows to leave out: by `id` if that option is given, else by row number from 0."
    )
    chart: tuple[Literal["auto", "t2"], ...] = Field(("auto",), description="The charts to keep.")
    limit_method: LimitMethod = Field("auto", description="How the control limits are set.")
    ram: FlagRule = Field(
        "stepwise", description="What flags a variable: stepwise removal, or the published d ≥ 10.83."
    )


class _Training(Options):
    method: Literal["auto", "cart", "cascade"] = Field(
        "auto",
        description="The diagnoser. `auto` keeps `cart` unless another cross-validates clearly better.",
    )
    replace: bool = Field(False, description="Drop the labelled rows of earlier uploads.")


class _Scoring(Options):
    explain: Literal["signals", "all"] = Field("signals", description="Which verdicts get contributions.")
    top: int = Field(10, ge=0, le=100_000, description="How many contributions a verdict lists.")


# The last base's options come first in the documentation.
class FitOptions(ReadOptions, ActivateOptions, SheetOptions, RoleOptions, _Fitting):
    pass


class TrainOptions(ReadOptions, VersionOptions, ActivateOptions, RoleOptions, SheetOptions, LabelOptions, _Training):
    pass


class ScoreOptions(ReadOptions, RoleOptions, VersionOptions, _Scoring):
    pass


class EvaluateOptions(ReadOptions, RoleOptions, VersionOptions, SheetOptions, LabelOptions):
    pass
