"""Which charts a model keeps, and how they share alpha."""

from typing import cast

from faultlens.charts.chart import LimitMethod, PhaseOne
from faultlens.charts.registry import CHARTS, AnyChart
from faultlens.charts.relations import Relations


def fit_charts(phase1: PhaseOne, asked: tuple[str, ...], alpha: float, method: LimitMethod) -> tuple[AnyChart, ...]:
    names = list(dict.fromkeys("t2" if name == "auto" else name for name in asked))
    charts = [CHARTS[name].fit(phase1, alpha / len(names), method) for name in names]
    if phase1.rows.baseline.free < phase1.rows.baseline.size:
        charts.append(Relations.fit(phase1, 0, method))
    return cast(tuple[AnyChart, ...], tuple(charts))
