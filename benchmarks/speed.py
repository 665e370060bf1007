"""`score` over a real socket, beside the same statistics on plain FastAPI. Needs wrk and two cores."""

import json
import sys
import tempfile
from pathlib import Path

import polars as pl

from harness import SHARED, serving
from load import SERVER_CORE, load, uvicorn_peer

KEY = {"X-API-Key": "benchmark"}
ARROW = "application/vnd.apache.arrow.stream"


def as_json(rows):
    return json.dumps({"observations": rows.to_dicts()})


def main():
    faults = pl.read_csv(SHARED / "data/melt-spinning/test.csv").filter(pl.col("label") != "normal").drop("label")
    singles = [faults[row] for row in range(500)]
    batches = [faults.sample(10_000, with_replacement=True, seed=seed) for seed in range(3)]
    command = (*SERVER_CORE, sys.executable, "-m", "faultlens")
    with (
        tempfile.TemporaryDirectory() as folder,
        serving(Path(folder), "--demo", command=command, FAULTLENS_API_KEY=KEY["X-API-Key"]) as ours,
        uvicorn_peer("baseline:app", SHARED, "httptools") as plain,
    ):
        url = f"{ours.url}/v1/models/melt-spinning/score"
        print("| Rows a request | Server | Rows a second | p99, ms | Times plain FastAPI |\n|---|---|---|---|---|")
        for tables, connections in ((singles, 16), (batches, 2)):
            cases = {
                "Plain FastAPI, JSON": (f"{plain}/score", map(as_json, tables), {}),
                "faultlens, JSON": (url, map(as_json, tables), KEY),
                "faultlens, CSV in, JSON out": (url, (rows.write_csv() for rows in tables), KEY),
                "faultlens, CSV": (url, (rows.write_csv() for rows in tables), KEY | {"Accept": "text/csv"}),
                "faultlens, Arrow": (
                    url,
                    (rows.write_ipc_stream(None).getvalue() for rows in tables),
                    KEY | {"Accept": ARROW},
                ),
            }
            reference, size = None, len(tables[0])
            for name, (address, bodies, headers) in cases.items():
                rate, p99 = load(address, list(bodies), headers, connections)
                reference = reference or rate
                print(f"| {size:,} | {name} | {rate * size:,.0f} | {p99:.1f} | {rate / reference:.1f} |", flush=True)


if __name__ == "__main__":
    main()
