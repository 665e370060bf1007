"""Every chart. A new one is a file and a line here."""

from typing import get_args

from faultlens.charts.chart import Chart
from faultlens.charts.relations import Relations
from faultlens.charts.t2 import HotellingT2

AnyChart = HotellingT2 | Relations

CHARTS: dict[str, type[Chart]] = {chart.name: chart for chart in get_args(AnyChart)}
