"""From the options of a fit to what they ask of the charts."""

from faultlens.charts.chart import Request
from faultlens.charts.registry import CHARTS
from faultlens.errors import BadInputError
from faultlens.model.options import FitOptions


def _charts_with(option: str) -> set[str]:
    return {name for name, chart in CHARTS.items() if option in chart.options}


def chart_request(options: FitOptions) -> Request:
    charts = tuple(dict.fromkeys(options.chart))
    if "auto" in charts and len(charts) > 1:
        raise BadInputError("chart=auto cannot be combined with other charts. Name all that you want, or none.")
    if options.subgroup and options.subgroup_size:
        raise BadInputError("`subgroup` and `subgroup_size` both mark subgroups. Give one.")
    for given, option, needed in (
        (options.components, "`components`", {"auto", *_charts_with("components")}),
        (options.smoothing, "`smoothing`", {"auto", *_charts_with("smoothing")}),
        (options.run_length, "`run_length`", _charts_with("run_length")),
        (options.limit_method == "three_sigma", "limit_method=three_sigma", {"generalized_variance"}),
    ):
        if given and not needed & set(charts):
            raise BadInputError(
                f"{option} applies only with chart={' or '.join(sorted(needed - {'auto'}))}. Add that, or leave it out."
            )
    named = () if charts == ("auto",) else charts
    return Request(
        options.alpha,
        named,
        options.limit_method,
        options.robust,
        options.components,
        options.smoothing,
        options.run_length,
    )
