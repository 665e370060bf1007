"""Adding the demo model to a database."""

import json

from faultlens import demo
from faultlens.errors import FaultlensError, Notice
from faultlens.model.answer import to_verdicts
from faultlens.model.fit import fit
from faultlens.model.model import Model
from faultlens.model.options import FitOptions, ScoreOptions, TrainOptions
from faultlens.model.train import train
from faultlens.store.database import Database
from faultlens.store.models import ModelStore
from faultlens.tables.read import read_table


def install(url: str) -> str:
    """Add the model unless its name is taken. Returns its verdict on the study's fault row, in words."""
    store = ModelStore(Database(url))
    if not store.exists(demo.NAME):
        fitting, training = FitOptions(alpha=demo.ALPHA), TrainOptions()
        fitted = fit(read_table(demo.NORMAL.read_bytes(), "text/csv", fitting), fitting)
        trained = train(fitted, read_table(demo.SIMULATED_FAULTS.read_bytes(), "text/csv", training), training)
        simulated = Notice("simulated_faults", "The demo's fault rows are simulated; its normal rows were measured.")
        store.add_version(demo.NAME, fitted, activate=True, seen_active=None)
        store.add_version(demo.NAME, trained.with_warnings(simulated), activate=True, seen_active=1)
    try:
        version = store.resolve(demo.NAME, None)
        table = read_table(json.dumps(demo.FAULT_ROW).encode(), "application/json", ScoreOptions())
        verdicts, _ = store.load(demo.NAME, version, Model).score(table, {})
    except FaultlensError as error:
        return f"The name {demo.NAME} is taken, and that model was left as it is. {error}"
    verdict = to_verdicts(verdicts, top=0)[0]
    label = f"\n  label: {verdict.diagnosis.label}" if verdict.diagnosis else ""
    return f"{verdict.status}: {verdict.summary}{label}"
