// What a fit says about itself.

import { h } from "../lib/dom.js";
import { chartName, count, measured, number, percent } from "../lib/format.js";
import { table } from "./layout.js";

export const limits = ({ charts }) =>
  table(
    "Charts",
    [
      ["Chart", ([name]) => chartName(name), "nowrap"],
      ["Limit", ([, chart]) => number(chart.limit, 5), "number"],
      ["Alpha", ([, chart]) => number(chart.alpha, 2), "number"],
      ["Basis", ([, chart]) => chart.basis, "muted"],
    ],
    Object.entries(charts),
  );

export const choices = ({ choices = [] }) => choices.length > 0 && h("ul.prose", choices.map((choice) => h("li", choice)));

export const falseAlarms = (alpha) => `${percent(alpha, 4)}, or 1 good verdict in ${count(Math.round(1 / alpha))}`;

function remark({ kind, levels, drifting, sd, dead_codes: codes = [] }) {
  if (codes.length) return `Read as missing: ${codes.join(", ")}`;
  if (kind === "categorical") return `Category: ${levels.slice(0, 6).join(", ")}${levels.length > 6 ? ` and ${levels.length - 6} more` : ""}`;
  return drifting ? "Drifts: figures are of its change" : sd == null ? "Constant or dependent" : "";
}

export const variables = ({ variables }) =>
  table(
    "Variables",
    [
      ["Variable", ({ name }) => name, "name"],
      ["Mean", ({ mean, sd }) => measured(mean, sd), "number"],
      ["Standard deviation", ({ sd }) => number(sd, 3), "number"],
      variables.some(({ smallest_shift: shift }) => shift) && ["Smallest shift noticed", ({ smallest_shift: shift }) => number(shift, 2), "number"],
      variables.some(remark) && ["Remark", remark, "muted"],
    ],
    variables,
    { tall: true },
  );
