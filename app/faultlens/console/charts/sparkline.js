// A stream's recent past in one small line: its worst chart, as a multiple of the limit.

import { svg } from "../lib/dom.js";
import { plural } from "../lib/format.js";

const [WIDTH, HEIGHT, MARGIN] = [240, 44, 4];

export function sparkline({ points, start, end }) {
  const ratios = points
    .map(({ sequence, signals, charts }) => {
      // A common category sits just under its limit, which would look like a near miss.
      const telling = Object.entries(charts).filter(([name, chart]) => chart.limit > 0 && (!["levels", "frozen", "wander"].includes(name) || chart.signals));
      const shares = telling.map(([, { value, limit }]) => value / limit);
      // The root keeps the limit in sight under a tall peak.
      return { sequence, signals, height: shares.length ? Math.sqrt(Math.min(Math.max(0, ...shares), 16)) : null };
    })
    .filter(({ height }) => height != null);
  const top = Math.max(1.3, ...ratios.map(({ height }) => height));
  const x = (sequence) => (MARGIN + ((WIDTH - 2 * MARGIN) * (sequence - start)) / Math.max(end - start - 1, 1)).toFixed(1);
  const y = (height) => (HEIGHT - MARGIN - ((HEIGHT - 2 * MARGIN) * height) / top).toFixed(1);
  const signals = points.reduce((sum, point) => sum + point.signals, 0);
  const marks = ratios.filter((point) => point.signals).map((point) => `M${x(point.sequence)} ${y(point.height)}m0-3 3 5h-6z`);
  return svg(
    "svg.sparkline",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": `${plural(signals, "signal")} in the last ${plural(end - start, "verdict")}` },
    svg("path.limit", { d: `M0 ${y(1)}H${WIDTH}` }),
    svg("polyline.line", { points: ratios.map(({ sequence, height }) => `${x(sequence)},${y(height)}`).join(" ") }),
    svg("path.signal", { d: marks.join("") }),
  );
}
