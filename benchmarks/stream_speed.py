"""Durable writes beside plain FastAPI, which stores nothing, and how a stream's length slows it.

Needs wrk. The argument `rates` leaves out the second part.
"""

import sys
import time
from itertools import count
from statistics import median

import numpy as np
import polars as pl

import peers
import real_data
from postgres import running_postgres
from report import print_table
from speed import KEY, as_json, faultlens, in_turn

TEST = real_data.read("melt-spinning", "test")
_ids = count()


def drawn(rows, faulty):
    return TEST.filter((pl.col("label") != "normal") == faulty).drop("label").sample(rows, with_replacement=True)


def set_up(client, *streams):
    client.post("/v1/models/m/fit", content=real_data.read("melt-spinning", "normal").write_csv()).raise_for_status()
    client.post("/v1/models/m/train", content=real_data.read("melt-spinning", "faults").write_csv()).raise_for_status()
    for name in streams:
        client.put(f"/v1/streams/{name}", json={"model": "m"}).raise_for_status()


def rates(server, plain):
    faulty, good = (list(map(as_json, drawn(500, kind).iter_slices(1))) for kind in (True, False))
    identified = [body.replace("[{", '[{"id": NUMBER, ') for body in faulty]
    address = f"{server.url}/v1/streams/{{}}/observations"
    found = in_turn(
        {
            "Plain FastAPI": (f"{plain}/score", faulty, {}),
            "Faulty rows, one stream": (address.format("faulty"), faulty, KEY),
            "Rows in control, one stream": (address.format("good"), good, KEY),
            "Faulty rows with ids, 16 streams": (address.format("PLACE") + "?id=id", identified, KEY),
        }
    )
    return [
        (name, f"{rate:,.0f}", f"{p99:.0f}", f"{rate / found['Plain FastAPI'].per_second:.2f}")
        for name, (rate, p99) in found.items()
    ]


def with_ids(rows):
    return rows.with_columns(
        id=np.fromiter(_ids, int, len(rows)), time=np.datetime64("2026-01-01", "ms") + 1000 * next(_ids)
    )


def by_length(client):
    def write(name, rows):
        client.post(f"/v1/streams/{name}/observations?id=id&time=time", content=rows).raise_for_status()

    good = pl.read_csv(real_data.DATA / "melt-spinning/normal.csv")
    random = np.random.default_rng(0)

    def history(rows):
        values = random.multivariate_normal(good.mean().row(0), np.cov(good.to_numpy().T), rows)
        values[random.random(rows) < 0.0027, 0] += 50
        return with_ids(pl.DataFrame(values.round(3), schema=good.columns)).write_csv()

    write("short", history(1000))
    began = time.perf_counter()
    for _ in range(10):
        write("long", history(100_000))
    print(f"\nStoring 1,000,000 rows, 100,000 at a time, took {time.perf_counter() - began:.0f} s.")

    def read(path):
        return lambda name, _: client.get(path.format(name)).raise_for_status()

    calls = {
        "A write of one row": write,
        "The first page": read("/v1/streams/{}/observations"),
        "The newest page": read("/v1/streams/{}/observations?order=-time"),
        "The first two signals": read("/v1/streams/{}/observations?status=out_of_control&limit=2"),
        "The stream itself": read("/v1/streams/{}"),
    }
    for title, call in calls.items():
        times = {"short": [], "long": []}
        for _ in range(200):
            for name, own in times.items():
                rows, began = history(1), time.perf_counter()
                call(name, rows)
                own.append(1000 * (time.perf_counter() - began))
        short, long = map(median, times.values())
        yield title, f"{short:.1f}", f"{long:.1f}", f"{long / short:.2f}"


def main():
    with running_postgres() as postgres, peers.plain_fastapi() as plain:
        for database, url in (("SQLite", ""), ("PostgreSQL", postgres.new_database())):
            with faultlens(FAULTLENS_DATABASE_URL=url) as server:
                set_up(server.client, "faulty", "good", "short", "long", *map(str, range(16)))
                print_table(
                    f"{database}: one row a request, 16 connections",
                    ("Writes", "A second", "p99, ms", "Times plain FastAPI"),
                    rates(server, plain),
                )
                if "rates" in sys.argv:
                    continue
                print_table(
                    f"{database}: by stored rows, ms",
                    ("Call", "1,000", "1,000,000", "Ratio"),
                    list(by_length(server.client)),
                )


if __name__ == "__main__":
    main()
