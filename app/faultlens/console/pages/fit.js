// Fitting a model: a file, its columns, its outliers, and then the fit.

import { all, path, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { go, links } from "../lib/links.js";
import { baselinesOf } from "../lib/models.js";
import { can } from "../lib/session.js";
import { update } from "../lib/update.js";
import { TABLE_FORMATS, dropZone, field, fields, form, input, nameInput, readingOptions, select, valuesOf } from "../parts/forms.js";
import { card, empty, heading, notice, warnings } from "../parts/layout.js";
import { choices, falseAlarms, limits } from "../parts/report.js";
import { task } from "../parts/task.js";
import { columnRoles } from "./fit-columns.js";
import { phaseOne } from "./fit-outliers.js";

const CHARTS = ["auto", "t2", "pca_mix", "mewma", "generalized_variance"];
const LIMIT_METHODS = ["auto", "f", "kde", "bootstrap", "three_sigma"];
// Several clicks in a row ask for one preview.
const SETTLE = 250;

const nameFrom = (file) => file.name.replace(/\..*/, "").replace(/[^A-Za-z0-9_]+/g, "-").replace(/^[-_]+|-+$/g, "").slice(0, 100);

const chartOptions = ({ alpha, roles } = {}) =>
  fields(
    field("False-alarm rate (alpha)", input("alpha", { type: "number", step: "any", min: 0, max: 1, value: alpha ?? 0.0027 })),
    field("Chart", select({ name: "chart" }, CHARTS)),
    field("Limit method", select({ name: "limit_method" }, LIMIT_METHODS)),
    field("Leave out outliers", select({ name: "robust" }, [["", "If clearly apart"], ["true", "Always"], ["false", "Never"]])),
    field("Rows in a subgroup", input("subgroup_size", { type: "number", min: 2, value: roles?.subgroup_size, placeholder: "None" })),
  );

const STEPS = [
  ["Fit", "Drop rows from a period of good running. They set the charts and their limits."],
  ["Train", "Add rows whose fault is known, and the model also names the cause. This can wait."],
  ["Watch", "Score a file, or let a machine stream its rows and raise alarms."],
];

export async function fitPage({ signal, query }, { first } = {}) {
  if (!can("operate")) return [heading({ title: "Fit a model" }), empty("This key can only read", "Fitting needs the role operate.")];
  const models = await all("models", {}, signal);
  const refitted = models.find(({ name }) => name === query.name);
  const [reading, charting, name] = [readingOptions(), chartOptions(refitted), nameInput(query.name)];
  const [outcome, taken] = [h("div.stack"), h("div")];
  const job = task(signal);
  const columns = columnRoles(changed);
  const outliers = phaseOne(changed, signal);
  let [file, timer] = [];

  function options() {
    const chosen = { ...valuesOf(reading), ...valuesOf(charting), ...columns.options() };
    return { ...chosen, exclude: outliers.excluded(chosen) };
  }

  async function preview(progress) {
    const asked = options();
    const answer = await post("preview", { ...progress, query: asked, body: file }).catch((error) => {
      if (error.status === 422 && steps.hidden) reading.open = true;
      if (!progress.signal.aborted) update(outcome);
      throw error;
    });
    const { error, report } = answer;
    steps.hidden = false;
    intro.hidden = true;
    columns.show(answer, asked);
    outliers.show(answer);
    const described = (baseline) => [baseline.name && h("h3", `Recipe ${baseline.name}`), limits(baseline), choices(baseline)];
    update(
      outcome,
      report && [
        h("p", `${count(report.rows)} of ${plural(answer.rows, "row")} and ${plural(report.variables.length, "variable")}. False alarms: ${falseAlarms(report.alpha)}.`),
        baselinesOf(report).map(described),
        warnings(report.warnings),
      ],
    );
    return error && notice("error", error);
  }

  /** Preview again, reporting at `place`, which is beside what was changed. */
  function changed(place) {
    clearTimeout(timer);
    if (!file) return;
    place.append(job.node);
    timer = setTimeout(() => signal.aborted || job.run("Trying the fit", preview), SETTLE);
  }

  const warnOfName = () => update(taken, models.some((model) => model.name === name.value) && notice("info", `${name.value} exists, so this makes a new version of it.`));

  function take(chosen) {
    if (!name.value || (file && name.value === nameFrom(file))) name.value = nameFrom(chosen);
    file = chosen;
    steps.hidden = true;
    columns.reset(refitted);
    outliers.reset();
    warnOfName();
    changed(fileCard);
  }

  async function fit(values, progress) {
    const { version, active } = await post(path`models/${values.name}/fit`, { ...progress, query: options(), body: file });
    if (!signal.aborted) go(links.model(values.name, "diagnosis", { version: active ? null : version }));
  }

  const fileCard = card("1. Rows from a good period", dropZone("Phase-I file", `${TABLE_FORMATS}, one column for each measurement`, take), reading);
  const optionsSlot = h("div.stack", charting);
  const steps = h(
    "div.stack",
    { hidden: true },
    columns.node,
    outliers.node,
    card("4. Fit", optionsSlot, outcome, form("Fit the model", "Fitting", [fields(field("Model name", name)), taken], fit)),
  );
  const intro = h("ol.steps", { hidden: !!refitted }, STEPS.map(([title, text]) => h("li", h("strong", title), h("p.muted", text))));
  reading.onchange = () => changed(fileCard);
  charting.onchange = () => changed(optionsSlot);
  name.oninput = warnOfName;
  const title = first ? "Fit your first model" : refitted ? `Refit ${refitted.name}` : "Fit a model";
  return [heading({ title, parent: !first && ["Models", "#/models"] }), fileCard, intro, steps];
}
