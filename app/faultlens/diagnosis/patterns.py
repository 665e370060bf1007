"""A pattern of deviations in words."""

from collections.abc import Iterable

from faultlens.arrays import Floats
from faultlens.diagnosis.answers import leading
from faultlens.diagnosis.diagnoser import Evidence


def offset_words(sd: float) -> str:
    return f"{abs(sd):.1f} sd {'above' if sd > 0 else 'below'}"


def usual_level(evidence: Evidence, variable: int) -> str:
    return "its value in the row before" if variable in evidence.baseline.drifting else "its normal mean"


def pattern_rules(evidence: Evidence, deviations: Floats, conclusions: Iterable[str]) -> list[list[str]]:
    """For each row, the reason for a diagnosis that rests on the whole pattern: its largest parts."""
    (places, sizes), free, names = leading(deviations, 3, 0.0), evidence.baseline.free, evidence.variables
    return [
        [
            f"{names[at]} is {offset_words(size)} {usual_level(evidence, at)}"
            for at, size in zip(*parts, strict=True)
            if 0 <= at < free
        ]
        + [conclusion]
        for *parts, conclusion in zip(places.tolist(), sizes.tolist(), conclusions, strict=False)
    ]
