"""Puts a row's pattern of deviations into words, for a diagnosis that no tree's leaf explains."""

from collections.abc import Iterable

from faultlens.arrays import Floats
from faultlens.diagnosis.answers import leading
from faultlens.diagnosis.diagnoser import Evidence

_MOST_CONDITIONS = 3  # A rule names only the largest deviations, so that it stays short.


def offset_words(sd: float) -> str:
    return f"{abs(sd):.1f} sd {'above' if sd > 0 else 'below'}"


def usual_level(evidence: Evidence, variable: int) -> str:
    """Name what a variable's deviation is measured from."""
    return "its value in the row before" if variable in evidence.baseline.drifting else "its normal mean"


def pattern_rules(evidence: Evidence, deviations: Floats, conclusions: Iterable[str]) -> list[list[str]]:
    """Write a rule for each row of `deviations`: its largest deviations, then its conclusion."""
    (places, sizes), free, names = (
        leading(deviations, _MOST_CONDITIONS, 0.0),
        evidence.baseline.free,
        evidence.variables,
    )
    return [
        [
            f"{names[at]} is {offset_words(size)} {usual_level(evidence, at)}"
            for at, size in zip(*parts, strict=True)
            if 0 <= at < free
        ]
        + [conclusion]
        for *parts, conclusion in zip(places.tolist(), sizes.tolist(), conclusions, strict=False)
    ]
