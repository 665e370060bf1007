// Making new versions, and saying what became of them.

import { call, path, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { percent, plural } from "../lib/format.js";
import { links } from "../lib/links.js";
import { button, notice, warnings } from "./layout.js";
import { task } from "./task.js";

export const promote = (name, version) => call("PUT", path`models/${name}/active`, { body: { version } });

export function newVersion({ name, version, active, diagnoser }) {
  const accuracy = diagnoser?.cross_validated_accuracy;
  return notice(
    active ? "ok" : "warning",
    h("a", { href: links.model(name, diagnoser ? "diagnosis" : "summary", { version }) }, `Version ${version} of ${name}`),
    active ? " is now active." : [" is stored, but not active. Promote it under ", h("a", { href: links.model(name, "versions") }, "Versions"), "."],
    diagnoser && ` It knows ${plural(diagnoser.labels.length, "fault")}${accuracy == null ? "" : `, and names ${percent(accuracy)} of held-out rows rightly`}.`,
  );
}

/** A button that retrains `name`, and the place where it reports. */
export function retraining(name, { label = "Retrain from resolved alarms", kind, done } = {}) {
  const job = task();
  const retrain = async () => {
    const model = await post(path`models/${name}/train`, { query: { from_alarms: true } });
    return done ? done(model) : [newVersion(model), warnings(model.warnings)];
  };
  return { button: button(label, () => job.once(`Training ${name}`, retrain), kind), node: job.node };
}
