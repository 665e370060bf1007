// The Phase-I chart, and the rows that the user leaves out.

import { chartStack } from "../charts/stack.js";
import { h } from "../lib/dom.js";
import { chartName, count, number, plural } from "../lib/format.js";
import { update } from "../lib/update.js";
import { checkbox } from "../parts/forms.js";
import { button, card, empty } from "../parts/layout.js";

const MOST_LISTED = 200;
const describe = ({ x, id }) => (id == null ? `Row ${count(x)}` : `Row ${count(x)}, id ${id}`);

export function phaseOne(changed, signal) {
  const [list, slot, none] = [h("div.stack.tight"), h("div"), h("div")];
  // By row. A preview omits them, so each keeps the place that it last had on the chart.
  const excluded = new Map();
  let [charts, grouping] = [[], null];

  function set(points, leftOut) {
    for (const point of points) {
      if (leftOut) excluded.set(point.x, { ...point, excluded: true });
      else excluded.delete(point.x);
    }
    draw();
    changed(slot);
  }

  function pointsOf({ chart, recipe, points }) {
    const title = recipe == null ? chartName(chart) : `${chartName(chart)}, recipe ${recipe}`;
    const fitted = points
      .filter(({ row, value }) => value != null && !excluded.has(row))
      .map(({ row, id, value, limit, outlier }) => ({ x: row, id, value, limit, signal: outlier, recipe }));
    // No line across the stretches when other recipes ran.
    const steps = fitted.map((point, at) => point.x - (fitted[at - 1] ?? point).x);
    const usual = steps.toSorted((a, b) => a - b)[steps.length >> 1];
    if (recipe != null) fitted.forEach((point, at) => (point.afterGap = steps[at] > 8 * usual));
    return [title, [...fitted, ...[...excluded.values()].filter((point) => point.recipe === recipe)].sort((a, b) => a.x - b.x)];
  }

  function draw() {
    const series = new Map(charts.map(pointsOf));
    const points = [...series.values()].flat();
    stack.node.hidden = !points.length;
    list.hidden = !points.length && !excluded.size;
    update(none, !points.length && empty("No chart yet", "It appears once the rows can be fitted."));
    if (points.length) stack.show({ series, range: [0, points.reduce((last, { x }) => Math.max(last, x), 0)] });
    const outliers = points.filter((point) => point.signal && !point.excluded);
    const listed = [...excluded.values(), ...outliers.sort((a, b) => b.value - a.value).slice(0, MOST_LISTED)].sort((a, b) => a.x - b.x);
    const item = (point) =>
      h(
        "li",
        { key: `row-${point.x}` },
        checkbox(describe(point), { checked: !!point.excluded, "aria-label": `Exclude ${describe(point).replace("Row", "row")}`, onchange: (event) => set([point], event.target.checked) }),
        h("span.muted", number(point.value, 3)),
      );
    update(
      list,
      h("h3", `${plural(outliers.length, "outlier")}, ${count(excluded.size)} excluded`),
      h("small", listed.length ? "Exclude a row only if it was not normal running." : "No row stands out."),
      h("ul.outliers", listed.map(item)),
      h(
        "div.actions",
        outliers.length > 0 && button(outliers.length > MOST_LISTED ? `Exclude the ${MOST_LISTED} largest` : "Exclude all", () => set(outliers.slice(0, MOST_LISTED), true), "small", { key: "all" }),
        excluded.size > 0 && button("Restore all", () => set([...excluded.values()], false), "small", { key: "none" }),
      ),
    );
  }

  const stack = chartStack({
    signal,
    describe,
    titleOf: (title) => title,
    signalName: "Outlier",
    hint: "Click a point to exclude or restore it. Rows count from 0.",
    onPick: (point) => set([point], !point.excluded),
  });

  return {
    node: card("3. Review Phase I", h("div.review", h("div", none, stack.node), list), slot),
    reset: () => excluded.clear(),
    /** The `exclude` option. Other ids or subgroups would make it name other rows, so they start it over. */
    excluded({ id, subgroup, subgroup_size: size, header_line: header, sheet, hold }) {
      const now = JSON.stringify([id, subgroup, size, header, sheet, hold]);
      if (now !== grouping) excluded.clear();
      grouping = now;
      return [...excluded.values()].map((point) => (id ? point.id : point.x));
    },
    show(preview) {
      ({ charts } = preview);
      draw();
    },
  };
}
