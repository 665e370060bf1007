"""Time and memory over HTTP as the rows grow tenfold, with 20 columns. Linux only."""

import re
import tempfile
import time
import timeit
from pathlib import Path
from statistics import median

import numpy as np
import polars as pl

from harness import serving


def pool_memory(server, field):
    """In MiB, summed over the server's child processes."""
    tasks = Path(f"/proc/{server.process.pid}/task").iterdir()
    children = [child for task in tasks for child in (task / "children").read_text().split()]
    statuses = [Path(f"/proc/{child}/status").read_text() for child in children]
    for child in children if field == "VmRSS" else ():
        Path(f"/proc/{child}/clear_refs").write_text("5")  # the peak starts again from here
    return sum(int(re.search(rf"{field}:\s+(\d+)", status)[1]) for status in statuses) / 1024


def measure(route, accept, rows):
    with tempfile.TemporaryDirectory() as folder, serving(Path(folder)) as server:

        def post(route, content):
            # The answer is discarded as it comes, so that the client's memory is not timed.
            pieces = (content[at : at + 2**20] for at in range(0, len(content), 2**20))
            with server.client.stream(
                "POST", f"/v1/models/m/{route}", content=pieces, headers={"Accept": accept}
            ) as answer:
                answer.raise_for_status()
                for _ in answer.iter_raw():
                    pass

        for warming in ("fit", route):
            post(warming, rows.head(5000).write_csv().encode())
        content, trials = rows.write_csv().encode(), []
        for _ in range(3):
            before, start = pool_memory(server, "VmRSS"), time.perf_counter()
            post(route, content)
            trials.append((time.perf_counter() - start, pool_memory(server, "VmHWM") - before))
        # Later trials reuse the memory that the first one took.
        return sorted(seconds for seconds, _ in trials)[1], trials[0][1]


def main():
    rows = pl.DataFrame((np.random.default_rng(0).normal(size=(1_000_000, 20)) * 10 + 100).round(4))
    print("| Call | Rows | A tenth of them | All | Time ratio | Memory ratio |\n|---|---|---|---|---|---|")
    for route, accept, count in (
        ("fit", "application/json", 1_000_000),
        ("score", "application/json", 1_000_000),
        ("score", "text/csv", 1_000_000),
        ("onset", "application/json", 100_000),
    ):
        small, large = (measure(route, accept, rows.head(size)) for size in (count // 10, count))
        sizes = " | ".join(f"{seconds:.2f} s, {memory:.0f} MiB" for seconds, memory in (small, large))
        print(
            f"| `{route}`, {accept} | {count:,} | {sizes} | {large[0] / small[0]:.1f} | {large[1] / small[1]:.1f} |",
            flush=True,
        )
    content = rows.write_csv().encode()
    seconds = median(timeit.repeat(lambda: pl.read_csv(content), number=1, repeat=5))
    print(f"\nPolars reads the {len(content) / 2**20:.0f} MiB CSV in {seconds:.2f} s.")
    print(f"The table holds {rows.estimated_size('mb'):.0f} MiB.")


if __name__ == "__main__":
    main()
