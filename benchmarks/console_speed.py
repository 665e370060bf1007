"""How long the console takes to draw a stream's whole history, and whether thinning hides a signal."""

import argparse
import io
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from playwright.sync_api import sync_playwright

from harness import serving

VARIABLES, PHASE_ONE, BATCH, SPIKES, REPEATS = 5, 2000, 50_000, 60, 7

# Reads the picture itself: a signal is shown if the chart has the signal colour in its pixel column.
_UNMARKED = """(plot, sequences) => {
  const canvas = plot.querySelector("canvas");
  const [whole, area] = [canvas, plot.querySelector(".u-over")].map((node) => node.getBoundingClientRect());
  const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
  copy.drawImage(canvas, 0, 0);
  const { data } = copy.getImageData(0, 0, canvas.width, canvas.height);
  const colour = parseInt(getComputedStyle(plot).getPropertyValue("--signal").trim().slice(1), 16);
  const marked = new Set();
  for (let at = 0; at < data.length; at += 4) {
    const pixel = (data[at] << 16) | (data[at + 1] << 8) | data[at + 2];
    if (data[at + 3] === 255 && pixel === colour) marked.add((at / 4) % canvas.width);
  }
  const [first, last] = [Number(plot.ariaValueMin), Number(plot.ariaValueMax)];
  const left = (sequence) => area.left - whole.left + (area.width * (sequence - first + 0.5)) / (last - first + 1);
  return sequences.filter((sequence) => !marked.has(Math.floor((left(sequence) * canvas.width) / whole.width)));
}"""


def unmarked(page, sequences):
    """Those of the sequences above which the page's first chart draws no signal."""
    return page.get_by_role("slider").first.evaluate(_UNMARKED, sequences)


def _post(client, route, values, **options):
    body = io.BytesIO()
    pl.DataFrame(values).write_parquet(body)
    answer = client.post(route, params=options, content=body.getvalue(), headers={"Accept": "*/*"})
    return answer.raise_for_status().json()


def spiked_stream(client, name, rows):
    """Make a stream of noise with lone spikes, which thinning could lose. Returns the sequences that signalled."""
    random = np.random.default_rng(rows)
    # So small an alpha leaves the signals far apart, and each has to be drawn by itself.
    _post(client, f"/v1/models/{name}/fit", random.normal(size=(PHASE_ONE, VARIABLES)), chart="t2", alpha=1e-5)
    client.put(f"/v1/streams/{name}", json={"model": name}).raise_for_status()
    values = random.normal(size=(rows, VARIABLES))
    values[random.choice(rows, SPIKES, replace=False), 0] = 7
    signals = []
    for start in range(0, rows, BATCH):
        verdicts = _post(client, f"/v1/streams/{name}/observations", values[start : start + BATCH])["verdicts"]
        signals += [verdict["sequence"] for verdict in verdicts if verdict["status"] == "out_of_control"]
    return signals


def _seconds_to_draw(page, url):
    page.goto("about:blank")
    started = time.perf_counter()
    page.goto(url)
    page.evaluate(
        """() => new Promise((done) => {
          const look = () => requestAnimationFrame(document.querySelector(".u-over") ? done : look);
          look();
        })"""
    )
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int, nargs="*", default=[10_000, 1_000_000])
    sizes = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as folder, serving(Path(folder)) as server, sync_playwright() as playwright:
        signals = {rows: spiked_stream(server.client, f"rows-{rows}", rows) for rows in sizes}
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        times, hidden = {rows: [] for rows in sizes}, {}
        # In turns, so that a busy moment slows every size alike. The first turn fills the caches.
        for _ in range(1 + REPEATS):
            for rows in sizes:
                times[rows].append(_seconds_to_draw(page, f"{server.url}/#/streams/rows-{rows}?last=all"))
                hidden[rows] = unmarked(page, signals[rows])
    print(f"| Rows | Page load to drawn chart, median of {REPEATS} | Signals | Not drawn |\n|---|---|---|---|")
    for rows in sizes:
        median = 1000 * statistics.median(times[rows][1:])
        print(f"| {rows:,} | {median:.0f} ms | {len(signals[rows])} | {len(hidden[rows])} |")
    if any(hidden.values()):
        raise SystemExit(f"Signals that were not drawn: {hidden}")


if __name__ == "__main__":
    main()
