"""Every chart. To add one, write its file and list its class here."""

from typing import get_args

from faultlens.charts.chart import Chart
from faultlens.charts.ewma import Ewma
from faultlens.charts.frozen import Frozen
from faultlens.charts.generalized_variance import GeneralizedVariance
from faultlens.charts.mewma import Mewma
from faultlens.charts.pca_mix import PcaMix, SquaredPredictionError
from faultlens.charts.relations import Relations
from faultlens.charts.shift import Shift
from faultlens.charts.spread import Spread
from faultlens.charts.stuck import Stuck
from faultlens.charts.surprisal import Levels, Surprisal
from faultlens.charts.t2 import HotellingT2
from faultlens.charts.wander import Wander

# The options list the charts in this order, and the guards join a model in this order.
AnyChart = (
    HotellingT2
    | PcaMix
    | SquaredPredictionError
    | Surprisal
    | Mewma
    | Ewma
    | Spread
    | GeneralizedVariance
    | Relations
    | Stuck
    | Shift
    | Wander
    | Frozen
    | Levels
)

CHARTS: dict[str, type[Chart]] = {chart.name: chart for chart in get_args(AnyChart)}
GUARDS = tuple(chart for chart in CHARTS.values() if chart.is_guard)
NAMED_CHARTS = tuple(name for name, chart in CHARTS.items() if not chart.is_guard)  # a user may ask for these
