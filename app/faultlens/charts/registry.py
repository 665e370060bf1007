"""Every chart. A new one is a file and a line here."""

from typing import get_args

from faultlens.charts.chart import Chart
from faultlens.charts.ewma import Ewma
from faultlens.charts.generalized_variance import GeneralizedVariance
from faultlens.charts.mewma import Mewma
from faultlens.charts.pca_mix import PcaMix, SquaredPredictionError
from faultlens.charts.relations import Relations
from faultlens.charts.spread import Spread
from faultlens.charts.stuck import Stuck
from faultlens.charts.surprisal import Levels, Surprisal
from faultlens.charts.t2 import HotellingT2
from faultlens.charts.wander import Wander

# A user may ask for these by name.
NamedChart = HotellingT2 | PcaMix | SquaredPredictionError | Surprisal | Mewma | Ewma | Spread | GeneralizedVariance
# These join by themselves where the columns call for them.
AnyChart = NamedChart | Relations | Levels | Stuck | Wander

CHARTS: dict[str, type[Chart]] = {chart.name: chart for chart in get_args(AnyChart)}
NAMED_CHARTS: tuple[str, ...] = tuple(chart.name for chart in get_args(NamedChart))
