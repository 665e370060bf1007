"""One report for a model with recipes."""

from collections.abc import Sequence

from msgspec.structs import replace

from faultlens.errors import Notice, quote
from faultlens.model.partition import Model
from faultlens.model.report import DiagnoserReport, Recipe, Report
from faultlens.phase1.review import MOST_OUTLIERS

_ABOUT_A_RECIPE = "Recipe "


def _joint_diagnoser(reports: list[DiagnoserReport]) -> DiagnoserReport | None:
    """The one that learned from most rows, with every recipe's parameters and the lowest accuracy."""
    if not reports:
        return None
    accuracies = [own.cross_validated_accuracy for own in reports if own.cross_validated_accuracy is not None]
    return replace(
        max(reports, key=lambda own: own.rows),
        parameters=tuple(sorted({parameter for own in reports for parameter in own.parameters})),
        cross_validated_accuracy=min(accuracies, default=None),
    )


def joint_report(own: Report, names: Sequence[str], models: Sequence[Model]) -> Report:
    """`own` gives what belongs to no one recipe. Where recipes differ, the one with most rows speaks, by name."""
    reports = {name: model.report for name, model in zip(names, models, strict=True)}
    ranked = sorted(reports.items(), key=lambda entry: -entry[1].rows)

    def about(name: str, text: str) -> str:
        return f"{_ABOUT_A_RECIPE}{quote(name)}: {text}"

    charts = {
        chart: replace(limit, basis=about(name, limit.basis))
        for name, report in reversed(ranked)
        for chart, limit in report.charts.items()
    }
    variables = {entry.name: replace(entry, mean=None, sd=None) for _, report in ranked for entry in report.variables}
    outliers = sorted((row for _, report in ranked for row in report.phase1.outliers), key=lambda row: -row.value)
    warnings = [notice for notice in own.warnings if not notice.detail.startswith(_ABOUT_A_RECIPE)]
    for name, report in reports.items():
        warnings += [Notice(notice.code, about(name, notice.detail)) for notice in report.warnings]
    name, largest = ranked[0]
    return replace(
        own,
        rows=sum(report.rows for report in reports.values()),
        subgroups=largest.subgroups and sum(report.subgroups or 0 for report in reports.values()),
        variables=tuple(variables.values()),
        settings=largest.settings,
        charts=charts,
        choices=tuple(about(name, choice) for name, report in reports.items() for choice in report.choices),
        phase1=replace(
            largest.phase1,
            basis=about(name, largest.phase1.basis),
            outlier_count=sum(report.phase1.outlier_count for report in reports.values()),
            outliers=tuple(sorted(outliers[:MOST_OUTLIERS], key=lambda outlier: outlier.row)),
            excluded=own.phase1.excluded,
        ),
        diagnoser=_joint_diagnoser([report.diagnoser for report in reports.values() if report.diagnoser]),
        network=largest.network,
        warnings=tuple(warnings),
        recipes=tuple(
            Recipe(
                name,
                report.rows,
                report.subgroups,
                report.variables,
                report.settings,
                report.charts,
                replace(report.phase1, excluded=own.phase1.excluded),
                report.diagnoser,
            )
            for name, report in reports.items()
        ),
    )
