"""Memory under sustained load across more models than a worker keeps loaded. Linux only; needs wrk."""

import re
from pathlib import Path

import numpy as np

from load import load
from processes import correlated, frame
from report import print_table
from speed import KEY, as_json, faultlens

MODELS, ROUNDS, SECONDS = 1500, 8, 20


def main():
    random = np.random.default_rng(0)
    bodies = [as_json(row) for row in frame(correlated(random, 997, 20) * 3).iter_slices(1)]
    with faultlens() as server:
        for number in range(MODELS):
            server.client.post(
                f"/v1/models/{number}/fit", content=frame(correlated(random, 60, 20)).write_csv()
            ).raise_for_status()

        def line(number):
            rate, _ = load(
                f"{server.url}/v1/models/PLACE/score", bodies, KEY, seconds=SECONDS, warm_up=0, places=MODELS
            )
            resident = re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]
            return SECONDS * (number + 1), f"{rate:,.0f}", int(resident) // 1024

        print_table(
            f"{MODELS:,} models, picked at random",
            ("Seconds", "Requests a second", "The worker's MiB"),
            map(line, range(ROUNDS)),
        )


if __name__ == "__main__":
    main()
