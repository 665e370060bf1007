"""Work that goes from bytes to bytes, and so can run in any process."""

from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import msgspec

from faultlens.api.bodies import Body, spooled
from faultlens.api.cache import ModelCache
from faultlens.model.activation import reason_to_wait
from faultlens.model.answering import Order, answer_in_pieces
from faultlens.model.bundle import Bundle, LabelledRows, PhaseOneRows
from faultlens.model.evaluate import evaluate
from faultlens.model.file import pack, unpack
from faultlens.model.fit import fit
from faultlens.model.model import Model
from faultlens.model.onset import find_onset
from faultlens.model.options import (
    ActivateOptions,
    EvaluateOptions,
    FitOptions,
    OnsetOptions,
    TrainOptions,
)
from faultlens.model.train import keep_diagnoser, train
from faultlens.store.database import Database
from faultlens.store.models import ModelStore
from faultlens.tables.wrappers import unwrap


class Target(NamedTuple):
    """A model, and the version that was active (or asked for) when the request arrived."""

    url: str
    name: str
    version: int


class Change(NamedTuple):
    url: str
    name: str
    active: int | None  # when the request arrived


@cache
def _store(url: str) -> ModelStore:
    return ModelStore(Database(url))


@cache
def _models(url: str) -> ModelCache:
    return ModelCache(_store(url))


@lru_cache(maxsize=2)
def _phase_one(target: Target) -> PhaseOneRows:
    return _store(target.url).load(target.name, target.version, PhaseOneRows)


def _add_version(change: Change, bundle: Bundle, options: ActivateOptions) -> bytes:
    store, wait = _store(change.url), None
    if options.activate is None and change.active is not None:
        wait = reason_to_wait(bundle.model.report, store.load(change.name, change.active, Model).report)
    added = store.add_version(change.name, bundle, options.activate is not False and not wait, change.active)
    # The reason belongs to this answer, not to the version, which may be promoted later.
    return msgspec.json.encode(msgspec.structs.replace(added, warnings=(*added.warnings, wait)) if wait else added)


def run_fit(body: Body, change: Change, options: FitOptions) -> bytes:
    bundle, store = fit(body.table(options), options), _store(change.url)
    if change.active is not None:
        earlier = store.load(change.name, change.active, Model)
        bundle = keep_diagnoser(bundle, earlier, store.load(change.name, change.active, LabelledRows))
    return _add_version(change, bundle, options)


def run_train(body: Body, change: Change, base: int, options: TrainOptions) -> bytes:
    table = None if options.method == "anova_nn" and not body.read().strip(b" \r\n{}[]") else body.table(options)
    return _add_version(change, train(_store(change.url).load_bundle(change.name, base), table, options), options)


def run_import(body: Body, change: Change, options: ActivateOptions) -> bytes:
    return _add_version(change, unpack(unwrap(body.read(), body.content_type), Bundle, uploaded=True), options)


def run_export(target: Target) -> bytes | Path:
    return spooled(iter([pack(_store(target.url).load_bundle(target.name, target.version), compress=True)]))


def run_evaluate(target: Target, body: Body, options: EvaluateOptions) -> bytes:
    model = _models(target.url).load(target.name, target.version)
    return msgspec.json.encode(evaluate(model, body.table(options), options, target.name, target.version))


def run_onset(target: Target, body: Body, options: OnsetOptions) -> bytes:
    model, phase1 = _models(target.url).load(target.name, target.version), _phase_one(target)
    return msgspec.json.encode(find_onset(model, phase1, body.table(options), options, target.name, target.version))


def run_score(target: Target, body: Body, order: Order) -> bytes | Path:
    model = _models(target.url).load(target.name, target.version)
    return spooled(answer_in_pieces(model, model.read(body.table(order.options), order.options, {}), order))
