// Archiving a model or a stream, after asking.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { go } from "../lib/links.js";
import { button } from "./layout.js";
import { task } from "./task.js";

export function archiving(label, question, route, afterwards) {
  const job = task();
  const archive = async () => {
    await call("DELETE", route);
    go(afterwards);
  };
  return [h("div.actions", button(label, () => confirm(question) && job.once("Archiving", archive), "danger")), job.node];
}
