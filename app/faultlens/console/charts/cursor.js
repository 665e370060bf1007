// Moving along a chart's points, by pointer or by keyboard.

const DRAG = 6;

export const nearestTo = (points, x) =>
  points.reduce((best, point) => (!best || Math.abs(point.x - x) < Math.abs(best.x - x) ? point : best), null);

/** The point under the pointer. Height counts too, so that a peak can be hit among dense points. */
function pointed(chart, area, event) {
  const box = area.getBoundingClientRect();
  let [best, least] = [null, Infinity];
  for (const point of chart.points()) {
    const [left, top] = chart.place(point);
    const distance = Math.hypot(event.clientX - box.left - left, (event.clientY - box.top - top) / 6);
    if (distance < least) [best, least] = [point, distance];
  }
  return best;
}

export function followPointer(area, chart) {
  let pressedAt = null;
  area.addEventListener("pointermove", (event) => chart.point(pointed(chart, area, event)));
  area.addEventListener("pointerleave", () => chart.point(null));
  area.addEventListener("pointerdown", (event) => (pressedAt = event.clientX));
  // Not "click", which uPlot swallows after the least movement.
  area.addEventListener("pointerup", (event) => {
    const point = pressedAt != null && Math.abs(event.clientX - pressedAt) < DRAG && pointed(chart, area, event);
    pressedAt = null;
    if (point && event.button === 0) chart.pick(point);
  });
}

export function followKeys(node, chart) {
  node.addEventListener("keydown", (event) => {
    const points = chart.points();
    if (!points.length || event.ctrlKey || event.metaKey || event.altKey) return;
    const here = chart.current();
    const at = points.indexOf(here);
    const stride = event.shiftKey ? 10 : 1;
    const move = (point) => chart.point(point ?? here);
    const action = {
      ArrowLeft: () => move(points[Math.max(at - stride, 0)]),
      ArrowRight: () => move(points[Math.min(at + stride, points.length - 1)]),
      ArrowUp: () => move(points.find((point) => point.signal && point.x > here.x)),
      ArrowDown: () => move(points.findLast((point) => point.signal && point.x < here.x)),
      Home: () => move(points[0]),
      End: () => move(points.at(-1)),
      Enter: () => chart.pick(here),
      " ": () => chart.pick(here),
      "+": () => chart.zoom(here.x, 0.5),
      "=": () => chart.zoom(here.x, 0.5),
      "-": () => chart.zoom(here.x, 2),
    }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  });
  node.addEventListener("focus", () => node.matches(":focus-visible") && chart.point(chart.current()));
  node.addEventListener("blur", () => chart.point(null));
}
