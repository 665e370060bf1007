// How each column of a Phase-I file was read, and the user's corrections.

import { h } from "../lib/dom.js";
import { update } from "../lib/update.js";
import { select } from "../parts/forms.js";
import { card, table } from "../parts/layout.js";

const ROLES = [
  ["variable", "Measurement"],
  ["category", "Category"],
  ["id", "Row id"],
  ["time", "Time"],
  ["run", "Run"],
  ["subgroup", "Subgroup"],
  ["by", "Recipe"],
  ["setting", "Machine setting"],
  ["ignored", "Ignore"],
];
const UNWANTED = ["ignored on request", "not in `variables`"];
const SINGLE = ["id", "time", "run", "subgroup", "by"];

export function columnRoles(changed) {
  const [list, slot] = [h("div"), h("div")];
  const chosen = new Map();
  // The role that the service gives a column when it is told nothing about it.
  const detected = new Map();
  let [columns, earlier] = [[], null];

  const having = (role) => [...chosen].filter(([, own]) => own === role).map(([name]) => name);

  function choose(name, role) {
    if (SINGLE.includes(role)) for (const other of having(role)) chosen.delete(other);
    if (role === "" || (role === "variable" && detected.get(name) === role)) chosen.delete(name);
    else chosen.set(name, role);
    changed(slot);
    draw();
  }

  function options() {
    // `variables` means "only these", so asking for one column takes naming all of them.
    const automatic = columns.map(({ name }) => name).filter((name) => !chosen.has(name) && ["variable", "category"].includes(detected.get(name)));
    return {
      ...Object.fromEntries(SINGLE.map((role) => [role, having(role)[0]])),
      variables: having("variable").length ? [...having("variable"), ...automatic] : [],
      categorical: having("category"),
      parameters: having("setting"),
      ignore: having("ignored"),
    };
  }

  function draw() {
    const role = ({ name, role }) =>
      select({ "aria-label": `Role of ${name}`, onchange: (event) => choose(name, event.target.value) }, role ? ROLES : [["", "Detect"], ...ROLES], chosen.get(name) ?? role);
    const shown = [
      ["Column", ({ name }) => name, "name strong"],
      ["Role", role],
      ["First values", ({ sample }) => h("div.samples", sample.map((value) => h("span", { title: value }, value ?? "–"))), "muted"],
      ["Why", ({ name, reason }) => (chosen.has(name) ? "your choice" : reason), "muted"],
    ];
    update(list, table("Columns", shown, columns, { key: ({ name }) => name, tall: true }));
  }

  /** A refit starts from the roles of the model that it follows. */
  function inherit({ roles, variables, settings, ignored }) {
    const wanted = [
      ...ignored.filter(({ reason }) => UNWANTED.includes(reason)).map(({ name }) => [name, "ignored"]),
      ...variables.map(({ name, kind }) => [name, kind === "numeric" ? "variable" : "category"]),
      ...settings.map(({ name }) => [name, "setting"]),
      ...SINGLE.map((role) => [roles[role], role]),
    ];
    for (const [name, role] of wanted) if (columns.some((column) => column.name === name && column.role !== role)) choose(name, role);
  }

  return {
    node: card("2. Check the columns", h("p.muted", "Measurements and categories are monitored. Correct any role that was read wrongly."), list, slot),
    options,
    reset(model) {
      chosen.clear();
      detected.clear();
      [columns, earlier] = [[], model];
    },
    show(preview, asked) {
      ({ columns } = preview);
      for (const { name, role } of columns) if (role && !chosen.has(name) && !asked.variables.length) detected.set(name, role);
      if (earlier) inherit(earlier);
      earlier = null;
      draw();
    },
  };
}
