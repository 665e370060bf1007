// Labelled controls and forms.

import { fill, h, newId } from "../lib/dom.js";
import { bytes } from "../lib/format.js";
import { task } from "./task.js";

export function field(label, control, hint) {
  control.id = newId();
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  return h("div.field", h("label", { for: control.id }, label), control, hint && h("small", { id: `${control.id}-hint` }, hint));
}

export const input = (name, more) => h("input", { name, autocomplete: "off", ...more });

export const nameInput = (value) =>
  input("name", {
    value,
    required: true,
    maxlength: 100,
    pattern: "[A-Za-z0-9][A-Za-z0-9._\\-]*",
    title: "Letters (a to z), digits, dots, hyphens and underscores, starting with a letter or digit",
  });

/** Choices are values, or [value, label]. */
export const select = (properties, choices, chosen) =>
  h(
    "select",
    properties,
    choices.map((choice) => {
      const [value, label] = Array.isArray(choice) ? choice : [choice, choice];
      return h("option", { value, selected: value === chosen }, label);
    }),
  );

export const checkbox = (label, properties) => h("label.check", h("input", { type: "checkbox", ...properties }), label);

export const fields = (...content) => h("div.fields", content);

/** The named controls under `node`, as text; a checkbox is true or null. */
export const valuesOf = (node) =>
  Object.fromEntries(
    [...node.querySelectorAll("[name]")].map((control) => [
      control.name,
      control.type === "checkbox" ? control.checked || null : control.value.trim(),
    ]),
  );

/** `submit(values, progress)` may return something to show under the button. */
export function form(action, working, content, submit, ...moreActions) {
  const job = task();
  const node = h("form.stack", content, h("div.actions", h("button.primary", action), moreActions), job.node);
  node.addEventListener("submit", (event) => {
    event.preventDefault();
    job.once(working, (progress) => submit(valuesOf(node), progress));
  });
  return node;
}

/** A place to drop or choose a file. */
export function dropZone(label, hint, onFile) {
  const text = h("span.muted", hint);
  const take = (file) => {
    if (!file) return;
    fill(text, `${file.name} · ${bytes(file.size)}`);
    zone.classList.add("filled");
    onFile(file);
  };
  const chooser = h("input.unseen", {
    type: "file",
    "aria-label": label,
    onchange() {
      take(chooser.files[0]);
      // So that the same file can be chosen again.
      chooser.value = "";
    },
  });
  const zone = h(
    "label.drop",
    {
      ondragover: () => zone.classList.add("over"),
      ondragleave: () => zone.classList.remove("over"),
      ondrop(event) {
        zone.classList.remove("over");
        take(event.dataTransfer.files[0]);
      },
    },
    chooser,
    h("strong", label),
    text,
    h("span.button", { "aria-hidden": true }, "Drop a file, or choose"),
  );
  return zone;
}

export const TABLE_FORMATS = "CSV, Excel, Parquet, Arrow or JSON";

/** The options that settle how an unclear file is read. Errors name them, so the hints do too. */
export const readingOptions = () =>
  h(
    "details.options",
    h("summary", "How the file is read"),
    fields(
      field("Time zone", input("timezone", { placeholder: "UTC" }), "timezone, such as Europe/Berlin"),
      field("Decimal mark", select({ name: "decimal" }, [["", "Detect"], "point", "comma"]), "decimal"),
      field("Date order", select({ name: "date_order" }, [["", "Detect"], ["dmy", "Day first"], ["mdy", "Month first"]]), "date_order"),
      field("Encoding", input("encoding", { placeholder: "Detect" }), "encoding, such as shift_jis"),
      field("Header line", input("header_line", { type: "number", min: 1, placeholder: "Detect" }), "header_line"),
      field("Sheet", input("sheet", { placeholder: "Detect" }), "sheet"),
      field("Seconds a value holds", input("hold", { type: "number", min: 0, step: "any" }), "hold, for time-tag-value tables"),
      field("Good quality", input("good"), "good, for time-tag-value tables"),
    ),
  );
