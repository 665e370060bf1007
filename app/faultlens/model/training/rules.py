"""A diagnoser in sentences."""

import numpy as np
from msgspec import Struct

from faultlens.baseline.rows import Sample, make_rows
from faultlens.diagnosis.answers import Rule
from faultlens.model.model import Model


class Rules(Struct):
    method: str | None
    rules: list[Rule]


def rules_of(model: Model, recipe: str | None) -> Rules:
    partition = model.partition_for(recipe)
    if partition.diagnoser is None:
        return Rules(None, [])
    # A diagnoser takes the variables' names from its evidence.
    rows = make_rows(partition.baseline, Sample.of(partition.baseline.mean[None]))
    rules = partition.diagnoser.rules(partition.evidence(rows, np.zeros(1, np.bool_)))
    return Rules(partition.diagnoser.name, sorted(rules, key=lambda rule: (rule.label, -(rule.probability or 0))))
