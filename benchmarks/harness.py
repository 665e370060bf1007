"""Driving faultlens from tests and benchmarks: in process, or as a real server."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import msgspec
import polars as pl

from faultlens.model import evaluate, onset, scoring
from faultlens.model.fitting import fit as recipe_fit
from faultlens.model.options import EvaluateOptions, FitOptions, OnsetOptions, ScoreOptions, TrainOptions
from faultlens.model.training import train
from faultlens.model.verdicts import nested as answer
from faultlens.tables.read import read_table
from faultlens.tables.table import FrameTable, Source

ROOT = Path(__file__).resolve().parent.parent
# Outside data and reference values; they are not part of the repository.
SHARED = Path(os.environ.get("FAULTLENS_SHARED", ROOT.parent / "shared"))


def table(rows, options):
    if isinstance(rows, pl.DataFrame):
        return FrameTable(tuple(rows.columns), rows, Source(options))
    content = rows.read_bytes() if isinstance(rows, Path) else rows.encode() if isinstance(rows, str) else rows
    return read_table(content, "", options)


def fitted(rows, **options):
    options = FitOptions(**options)
    return recipe_fit.fit(table(rows, options), options)[0]


def trained(bundle, rows, **options):
    options = TrainOptions(**options)
    return train.train(bundle, None if rows is None else table(rows, options), options)


def evaluated(bundle, rows, **options):
    options = EvaluateOptions(**options)
    return evaluate.evaluate(bundle.model, table(rows, options), options, "model", 1)


def dated(bundle, rows, **options):
    options = OnsetOptions(**options)

    def yardstick_of(recipe):
        part = bundle.by_recipe()[recipe]
        return onset.yardstick_for(part.model, part.phase1)

    return onset.find_onset(bundle.model, yardstick_of, table(rows, options), options, "model", 1).onset


def scored_by_recipe(bundle, rows, state=None, **options):
    """The verdicts as columns, and the state after them."""
    options = ScoreOptions(**options)
    return scoring.score(bundle.model, table(rows, options), state or {}, options, options.explain == "all")


def scored(bundle, rows, state=None, **options):
    (columns,), state = scored_by_recipe(bundle, rows, state, **options)
    return columns, state


def as_json(*parts, top=10):
    return msgspec.json.decode(b"".join(answer.to_json(parts, "model", 1, top)))["verdicts"]


def verdicts(bundle, rows, top=10, **options):
    return as_json(*scored_by_recipe(bundle, rows, **options)[0], top=top)


def signal_rate(bundle, rows, **options):
    columns = scored(bundle, rows, **options)[0]
    return len(columns.signalled) / len(columns.status)


@dataclass
class Server:
    process: subprocess.Popen
    log: Path
    port: int
    client: httpx.Client

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"


@contextmanager
def serving(folder, *arguments, command=(sys.executable, "-m", "faultlens"), **environment):
    """`faultlens serve` on a free port, with its data and log in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("FAULTLENS_")}
    log = folder / f"server-{time.monotonic_ns()}.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [*command, "serve", "--port", "0", *arguments],
            env=inherited | {"FAULTLENS_DATA_DIR": str(folder / "data")} | environment,
            cwd=folder,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + 240
        while not (address := re.search(r"faultlens is at (http://\S+:(\d+))", log.read_text())):
            assert process.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)
        with httpx.Client(base_url=address[1], timeout=300, trust_env=False) as client:
            client.get("/health/ready").raise_for_status()
            yield Server(process, log, int(address[2]), client)
    finally:
        process.terminate()
        try:
            process.wait(20)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def every_item(client, path, **options):
    """All the pages of a list."""
    items, options = [], {"limit": 1000} | options
    while True:
        page = client.get(path, params=options).raise_for_status().json()
        items += page["items"]
        if page["next"] is None:
            return items
        options["cursor"] = page["next"]
