"""The model, and the one path on which every row is scored."""

from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from faultlens.arrays import Bools, Floats, Ints, kernel, require
from faultlens.charts.baseline import Baseline
from faultlens.charts.chart import Rows
from faultlens.charts.ram import FlagRule, decompose
from faultlens.charts.registry import AnyChart
from faultlens.diagnosis.diagnoser import Evidence
from faultlens.diagnosis.registry import AnyDiagnoser
from faultlens.errors import Notice
from faultlens.model.options import RoleOptions
from faultlens.model.report import Report
from faultlens.model.state import State, number_runs, recall, remember
from faultlens.model.verdicts import IN_CONTROL, NOT_SCORED, OUT_OF_CONTROL, Verdicts
from faultlens.tables.table import Table

_USUAL_ROLES = RoleOptions()


@kernel
def scorable(deviations: Floats, free: int) -> Bools:
    """Rows with at least half of the varying columns."""
    enough = np.empty(len(deviations), np.bool_)
    for row in range(len(deviations)):
        gaps = 0
        for column in range(free):
            gaps += np.isnan(deviations[row, column])
        enough[row] = 2 * gaps <= free
    return enough


class Model(Struct, frozen=True, dict=True):
    variables: tuple[str, ...]  # in the baseline's order
    baseline: Baseline
    charts: tuple[AnyChart, ...]
    flag_rule: FlagRule
    diagnoser: AnyDiagnoser | None
    report: Report

    def __post_init__(self) -> None:
        require(len(set(self.variables)) == len(self.variables) == self.baseline.size, "variables")
        require(sorted(self.variables) == sorted(variable.name for variable in self.report.variables), "variables")
        require(self.charts and list(self.report.charts) == [chart.name for chart in self.charts], "charts")
        require((self.diagnoser is None) == (self.report.diagnoser is None), "diagnoser")
        for part in (*self.charts, self.diagnoser):
            if part is not None:
                part.check(self.baseline)

    @cached_property
    def _memory_slices(self) -> list[slice]:
        """Each chart's part of a run's memory, then the diagnoser's."""
        sizes = [
            *(chart.memory_size for chart in self.charts),
            self.diagnoser.memory_size if self.diagnoser else 0,
        ]
        return [slice(start, end) for start, end in pairwise(accumulate(sizes, initial=0))]

    def with_warnings(self, *notices: Notice) -> "Model":
        return replace(self, report=replace(self.report, warnings=(*self.report.warnings, *notices)))

    def warm_up(self) -> None:
        """Score a far-off row, so that the kernels are loaded before a caller waits for them."""
        self.judge((self.baseline.mean + 1e3 * self.baseline.scale)[None], np.zeros(1, np.int64)).ranking(1)

    def role_column(self, table: Table, role: str, roles: RoleOptions) -> str | None:
        """A column that the request names must be there. One named at fit is used if it is."""
        asked: str | None = getattr(roles, role)
        usual: str | None = getattr(self.report.roles, role)
        return asked or (usual and table.find(usual))

    def score(
        self, table: Table, state: State, roles: RoleOptions = _USUAL_ROLES, explain_all: bool = False
    ) -> tuple[Verdicts, State]:
        values = table.numbers(self.variables)
        id_column, time_column, run_column = (self.role_column(table, role, roles) for role in ("id", "time", "run"))
        run_names, runs = number_runs(table.texts(run_column) if run_column else None, table.height)
        memory = recall(state, run_names, self._memory_slices[-1].stop)
        verdicts = self.judge(values, runs, memory, explain_all)
        verdicts.ids = table.texts(id_column) if id_column else None
        verdicts.times = table.times(time_column) if time_column else None
        return verdicts, remember(state, run_names, memory)

    def judge(self, values: Floats, runs: Ints, memory: Floats | None = None, explain_all: bool = False) -> Verdicts:
        """Score an array in the order of `variables`. Updates `memory` in place."""
        baseline, slices = self.baseline, self._memory_slices
        if memory is None:
            memory = np.zeros((runs.max() + 1, slices[-1].stop))
        rows = Rows(baseline, values, baseline.deviations(values), runs)
        readings = [chart.score(rows, memory[:, own]) for chart, own in zip(self.charts, slices, strict=False)]

        scored = scorable(rows.deviations, baseline.free)
        status = np.where(scored, IN_CONTROL, NOT_SCORED)
        for reading in readings:
            status[(reading.values > reading.limits) & scored] = OUT_OF_CONTROL
        signalled = (status == OUT_OF_CONTROL).nonzero()[0]
        explained = scored.nonzero()[0] if explain_all else signalled

        deviations = rows.deviations.take(explained, axis=0)
        blame = decompose(baseline, deviations, self.flag_rule)
        for chart, reading in zip(self.charts, readings, strict=True):
            chart.explain(rows, reading, explained, blame)

        diagnoses = None
        if self.diagnoser is not None and len(signalled):
            evidence = Evidence(baseline, self.variables, deviations, blame.z, runs[explained])
            if explain_all:
                evidence = evidence.take(status[explained] == OUT_OF_CONTROL)
            diagnoses = self.diagnoser.diagnose(evidence, memory[:, slices[-1]])
        charts = dict(zip(self.report.charts, readings, strict=True))
        return Verdicts(self.variables, values, status, charts, explained, blame, signalled, diagnoses)
