"""faultlens beside MLServer, plain FastAPI and an empty route, over a real socket. Needs wrk and two cores.

Give the names of some parts to run only those.
"""

import json
import sys
import tempfile
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

import numpy as np
import polars as pl

import peers
import real_data
from harness import serving
from load import SERVER_CORE, Load, load
from report import print_table

KEY = {"X-API-Key": "benchmark"}
ARROW = "application/vnd.apache.arrow.stream"
ROUNDS = 3


def as_json(rows):
    return json.dumps({"observations": rows.to_dicts()})


def as_arrow(rows):
    return rows.write_ipc_stream(None).getvalue()


@contextmanager
def faultlens(*arguments, **environment):
    """On the server's core, with a key, and otherwise as it comes."""
    command = (*SERVER_CORE, sys.executable, "-m", "faultlens")
    with (
        tempfile.TemporaryDirectory() as folder,
        serving(Path(folder), *arguments, command=command, FAULTLENS_API_KEY=KEY["X-API-Key"], **environment) as server,
    ):
        server.client.headers.update(KEY)
        yield server


def in_turn(cases, **options):
    """Each case's median over rounds in which they take turns, since a machine's speed drifts."""
    rounds = [
        {
            name: load(url, bodies, headers, warm_up=2 if number else 6, seconds=3, **options)
            for name, (url, bodies, headers) in cases.items()
        }
        for number in range(ROUNDS)
    ]
    return {name: Load(*map(median, zip(*(own[name] for own in rounds), strict=True))) for name in cases}


class Bench:
    def __init__(self, stack):
        self.ours = stack.enter_context(faultlens("--demo"))
        self.plain = stack.enter_context(peers.plain_fastapi()) + "/score"
        self.mlserver, self.empty = stack.enter_context(peers.mlserver()), stack.enter_context(peers.empty_route())
        self.score = f"{self.ours.url}/v1/models/melt-spinning/score"
        self.faults = real_data.read("melt-spinning", "test").filter(pl.col("label") != "normal").drop("label")
        self.singles = list(self.faults.sample(500, shuffle=True, seed=0).iter_slices(1))

    def _compare(self, title, tables, connections, **more):
        cases = {
            "Plain FastAPI, JSON": (self.plain, list(map(as_json, tables)), {}),
            "MLServer, tensors": (self.mlserver, list(map(peers.as_tensor, tables)), {}),
            "faultlens, JSON": (self.score, list(map(as_json, tables)), KEY),
            "faultlens, CSV": (self.score, [rows.write_csv() for rows in tables], KEY | {"Accept": "text/csv"}),
            "faultlens, Arrow": (self.score, list(map(as_arrow, tables)), KEY | {"Accept": ARROW}),
        }
        found = in_turn(cases | more, connections=connections)
        rates = [own.per_second for own in found.values()]
        print_table(
            title,
            ("Server", "Rows a second", "p99, ms", "Times plain FastAPI", "Times MLServer"),
            (
                (
                    name,
                    f"{rate * len(tables[0]):,.0f}",
                    f"{p99:.1f}",
                    f"{rate / rates[0]:.2f}",
                    f"{rate / rates[1]:.2f}",
                )
                for name, (rate, p99) in found.items()
            ),
        )

    def single(self):
        client, faults = self.ours.client, real_data.read("tennessee-eastman", "faults")
        client.post(
            "/v1/models/te/fit",
            params=real_data.TE_FIT,
            content=real_data.read("tennessee-eastman", "normal").write_csv(),
        ).raise_for_status()
        client.post("/v1/models/te/train", params=real_data.TE_LABELS, content=faults.write_csv()).raise_for_status()
        wide = real_data.read("tennessee-eastman", "test").filter(
            ~pl.col("fault").cast(str).is_in(["0", *real_data.HARD_FAULTS])
        )
        wide = wide.drop("run", "sample", "fault").sample(500, shuffle=True, seed=0).iter_slices(1)
        more = {
            "faultlens, JSON, Tennessee Eastman": (
                f"{self.ours.url}/v1/models/te/score",
                list(map(as_json, wide)),
                KEY,
            ),
            "An empty FastAPI route": (f"{self.empty}/score", list(map(as_json, self.singles)), {}),
        }
        self._compare("One row a request, 16 connections", self.singles, 16, **more)

    def batch(self):
        batches = [self.faults.sample(10_000, with_replacement=True, seed=seed) for seed in range(3)]
        self._compare("10,000 rows a request, 2 connections", batches, 2)

    def busy(self):
        large = pl.DataFrame(np.random.default_rng(0).normal(size=(1_000_000, 20)).round(4)).write_csv().encode()
        batch = self.faults.sample(100_000, with_replacement=True, seed=0).write_csv().encode()
        bodies, client = list(map(as_json, self.singles)), self.ours.client

        def during(path, content):
            stop = threading.Event()

            def keep_posting():
                while path and not stop.is_set():
                    with client.stream(
                        "POST", path, content=(content[at : at + 2**20] for at in range(0, len(content), 2**20))
                    ) as answer:
                        for _ in answer.raise_for_status().iter_raw():
                            pass

            (thread := threading.Thread(target=keep_posting)).start()
            found = load(self.score, bodies, KEY, seconds=20 if path else 5, warm_up=0 if path else 2)
            stop.set()
            thread.join()
            return found

        found = {
            "Nothing else": during(None, b""),
            "Fits of 1,000,000 rows": during("/v1/models/large/fit", large),
            "Batches of 100,000 rows": during("/v1/models/melt-spinning/score", batch),
        }
        usual = found["Nothing else"].p99_ms
        rows = ((name, f"{rate:,.0f}", f"{p99:.1f}", f"{p99 / usual:.1f}") for name, (rate, p99) in found.items())
        print_table(
            "Single rows beside other work on the same core",
            ("Beside", "Rows a second", "p99, ms", "Times the usual p99"),
            rows,
        )


def main():
    with ExitStack() as stack:
        bench = Bench(stack)
        for part in sys.argv[1:] or ("single", "batch", "busy"):
            getattr(bench, part)()


if __name__ == "__main__":
    main()
