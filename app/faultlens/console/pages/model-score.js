// Scoring a typed row or a file. Nothing is stored.

import { path, post, send } from "../lib/api.js";
import { fill, h, newId } from "../lib/dom.js";
import { save } from "../lib/download.js";
import { measured } from "../lib/format.js";
import { TABLE_FORMATS, dropZone, field, form, input, readingOptions, valuesOf } from "../parts/forms.js";
import { button, card, notice } from "../parts/layout.js";
import { task } from "../parts/task.js";
import { verdictDetail } from "../parts/verdict.js";
import { scoredFile } from "./model-scored.js";

// Verdicts as JSON are some thirty times the size of their rows, and a tab has little memory.
const [MOST_TO_SHOW, MOST_TO_EXPLAIN] = [8e6, 5e5];
const unpackedSize = (file) => file.size * (/\.(gz|xlsx|parquet)$/i.test(file.name) ? 4 : 1);

function variableField(variable) {
  const { name, kind, levels, mean, sd, drifting } = variable;
  if (kind === "numeric") {
    const control = input(null, { type: "number", step: "any", placeholder: mean == null || drifting ? null : `mean ${measured(mean, sd)}` });
    return { variable, control, node: field(name, control), value: () => (control.value === "" ? null : Number(control.value)) };
  }
  const known = h("datalist", { id: newId() }, levels.map((value) => h("option", { value })));
  const control = input(null, { list: known.id });
  return { variable, control, node: [field(name, control), known], value: () => control.value.trim() || null };
}

function typedRow({ model, recipe, baseline }, route, result) {
  if (baseline.subgroups) return h("p.muted", "This model judges subgroups, so it needs a file with all of their rows.");
  const asked = new Set(baseline.variables.map(({ name }) => name));
  const rules = (model.running ?? []).map((rule) => rule.match(/^(.*?)([<>]=?|=)(.*)$/));
  const context = [
    ...(model.conditions ?? []).map((name) => ({ name, kind: "numeric" })),
    ...rules.map(([, name, sign, value]) => (sign === "=" ? { name, kind: "categorical", levels: [value] } : { name, kind: "numeric" })),
  ].filter(({ name }) => !asked.has(name) && asked.add(name));
  const entries = [...baseline.variables, ...context].map(variableField);
  function fillMeans() {
    for (const { variable: { kind, levels, mean, sd, drifting }, control } of entries) {
      if (control.value || drifting || (kind === "numeric" && mean == null)) continue;
      control.value = kind === "numeric" ? (sd ? +mean.toFixed(Math.min(Math.max(2 - Math.floor(Math.log10(sd)), 0), 20)) : mean) : levels[0];
    }
  }
  const content = [h("div.fields.many", entries.map(({ node }) => node)), h("small", "An empty field is a missing value.")];
  async function score() {
    const row = Object.fromEntries(entries.map(({ variable, value }) => [variable.name, value()]));
    if (recipe != null) row[model.roles.by] = recipe;
    const { verdicts } = await post(route, { query: { version: model.version, explain: "all" }, body: [row] });
    result(() => card("Verdict", verdictDetail(verdicts[0], model)));
  }
  return form("Score the row", "Scoring", content, score, button("Fill gaps with normal values", fillMeans));
}

function wholeFile({ model, signal }, route, result) {
  const job = task(signal);
  const options = readingOptions();
  let file;
  const score = () =>
    job.run("Scoring", async (progress) => {
      const upload = { query: { ...valuesOf(options), version: model.version }, body: file };
      const download = async (progress) =>
        save((await send("POST", route, { ...progress, ...upload, query: { ...upload.query, summary: true }, accept: "text/csv" })).response, `${upload.body.name.replace(/\..*/, "")}-verdicts.csv`);
      result(() => null);
      if (unpackedSize(file) > MOST_TO_SHOW) {
        await download(progress);
        return notice("ok", "The file is too large to chart here, so its verdicts were saved as CSV. A stream charts any number of rows.");
      }
      const query = { ...upload.query, explain: unpackedSize(file) < MOST_TO_EXPLAIN ? "all" : "signals" };
      const { verdicts } = await post(route, { ...progress, ...upload, query });
      result((signal) => scoredFile(verdicts, { model, upload, download, signal }));
    });
  options.onchange = () => file && score();
  const zone = dropZone("Rows to score", TABLE_FORMATS, (chosen) => {
    file = chosen;
    score();
  });
  return [zone, job.node, options];
}

export function scoreTab(page) {
  const route = path`models/${page.model.name}/score`;
  const shown = h("div.stack");
  let replaced = null;
  page.signal.addEventListener("abort", () => replaced?.abort());
  function result(content) {
    replaced?.abort();
    replaced = new AbortController();
    fill(shown, content(replaced.signal));
    if (shown.firstChild && shown.getBoundingClientRect().top > innerHeight - 200) shown.scrollIntoView({ block: "start" });
  }
  return [h("div.halves", card("Score a file", wholeFile(page, route, result)), card("Type one row", typedRow(page, route, result))), shown];
}
