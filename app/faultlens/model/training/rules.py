"""A diagnoser in sentences."""

import numpy as np
from msgspec import Struct

from faultlens.baseline.rows import Sample, make_rows
from faultlens.diagnosis.answers import Rule
from faultlens.model.recipes import AnyModel, model_for


class Rules(Struct):
    method: str | None
    rules: list[Rule]


def rules_of(whole: AnyModel, recipe: str | None) -> Rules:
    model = model_for(whole, recipe)
    if model.diagnoser is None:
        return Rules(None, [])
    # A diagnoser takes the variables' names from its evidence.
    rows = make_rows(model.baseline, Sample.of(model.baseline.mean[None]))
    rules = model.diagnoser.rules(model.evidence(rows, np.zeros(1, np.bool_)))
    return Rules(model.diagnoser.name, sorted(rules, key=lambda rule: (rule.label, -(rule.probability or 0))))
