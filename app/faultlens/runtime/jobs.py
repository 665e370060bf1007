"""Work that goes from bytes to bytes, and so can run in any process."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.json import encode

from faultlens.errors import BadInputError
from faultlens.model.activation import reason_to_wait
from faultlens.model.bundle import AnyBundle, Stored
from faultlens.model.evaluate import Evaluation as Evaluation
from faultlens.model.evaluate import evaluate
from faultlens.model.file import pack, unpack
from faultlens.model.fitting.fit import fit
from faultlens.model.fitting.preview import preview
from faultlens.model.onset import Dated as Dated
from faultlens.model.onset import find_onset
from faultlens.model.options import ActivateOptions, EvaluateOptions, FitOptions, OnsetOptions
from faultlens.model.scoring import read
from faultlens.model.training.train import keep_diagnoser, train
from faultlens.model.verdicts.answer import ScoreRequest, StatusCounts, answer_in_pieces
from faultlens.runtime.spool import Body, spooled
from faultlens.storage import Storage
from faultlens.store.models import Change
from faultlens.store.receipts import Claim, short_hash
from faultlens.streams.learning import history_to_fit, recorded_faults
from faultlens.streams.options import RefitOptions, RetrainOptions
from faultlens.tables.wrappers import unwrap

Maker = Callable[[Storage, Change, Body, Any], AnyBundle]


class Target(NamedTuple):
    """A model, and the version that was active (or asked for) when the request arrived."""

    storage: Storage
    name: str
    version: int


def fitted(storage: Storage, change: Change, body: Body, options: RefitOptions) -> AnyBundle:
    if options.from_stream is None:
        bundle, _ = fit(body.table(options), options)
    elif body.is_empty:
        bundle, _ = fit(*history_to_fit(storage, options.from_stream, options))
    else:
        raise BadInputError("from_stream takes the rows from the stream's history. Send no table with it.")
    if change.active is None:
        return bundle
    earlier = change.name, change.active
    return keep_diagnoser(bundle, storage.models.load_model(*earlier), storage.models.load_labelled(*earlier))


def trained(storage: Storage, change: Change, body: Body, options: RetrainOptions) -> AnyBundle:
    bundle = storage.models.load_bundle(
        change.name, storage.models.resolve(change.name, options.version or change.active)
    )
    table = None if (options.method == "anova_nn" or options.from_alarms) and body.is_empty else body.table(options)
    return train(bundle, table, options, recorded_faults(storage, change.name) if options.from_alarms else {})


def imported(storage: Storage, change: Change, body: Body, options: ActivateOptions) -> AnyBundle:
    stored: Stored = unpack(unwrap(body.read(), body.content_type), Stored, uploaded=True)
    return stored.bundle()


def add_version(make: Maker, storage: Storage, change: Change, body: Body, options: ActivateOptions, key: str) -> bytes:
    """`key` is the request's Idempotency-Key, if it has one."""
    if key:
        # Unwrapped, since a multipart upload has a new boundary each time.
        asked = change.action.encode(), options.model_dump_json(exclude_defaults=True).encode()
        change = change._replace(
            claim=Claim(short_hash(key.encode()), short_hash(*asked, unwrap(body.read(), body.content_type)))
        )
        if answer := storage.models.first_answer(change):
            return answer
    bundle, wait = make(storage, change, body, options), None
    if options.activate is None and change.active is not None:
        wait = reason_to_wait(bundle.model.report, storage.models.describe(change.name, change.active))
    return storage.models.add_version(change, bundle, options.activate is not False and not wait, wait)


def run_preview(body: Body, options: FitOptions) -> bytes:
    return encode(preview(body.table(options), options))


def run_export(target: Target) -> bytes | Path:
    return spooled([pack(target.storage.models.load_bundle(target.name, target.version), compress=True)])


def run_evaluate(target: Target, body: Body, options: EvaluateOptions) -> bytes:
    storage, name, version = target
    return encode(evaluate(storage.cache.load(name, version), body.table(options), options, name, version))


def run_onset(target: Target, body: Body, options: OnsetOptions) -> bytes:
    storage, name, version = target
    model, yardstick_of = storage.cache.load(name, version), partial(storage.cache.reference, name, version)
    return encode(find_onset(model, yardstick_of, body.table(options), options, name, version))


def run_score(target: Target, body: Body, order: ScoreRequest) -> tuple[bytes | Path, StatusCounts]:
    model = target.storage.cache.load(target.name, target.version)
    pieces, counts = answer_in_pieces(model.report, read(model, body.table(order.options), order.options).parts, order)
    return spooled(pieces), counts
