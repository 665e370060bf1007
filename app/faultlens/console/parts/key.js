// Asking for a key, and showing whose it is.

import { call } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { session } from "../lib/session.js";
import { field, form } from "./forms.js";
import { button, tag } from "./layout.js";

let asking = null;

function signOut() {
  session.key = null;
  location.reload();
}

async function tryKey(key) {
  const { name, role } = await call("GET", "whoami", { key }).catch((error) => {
    if (error.status !== 401) throw error;
    return {};
  });
  if (!role) return false;
  Object.assign(session, { key, name, role });
  fill(document.getElementById("who"), key && [h("span", name), tag(role), button("Sign out", signOut, "small")]);
  return true;
}

function ask() {
  return new Promise((resolve) => {
    const input = h("input", { type: "password", name: "key", required: true, autocomplete: "off" });
    const entry = form("Sign in", "Checking the key", [field("API key", input)], async ({ key }) => {
      // A header cannot carry other characters.
      if (!/^[ -~]+$/.test(key) || !(await tryKey(key))) throw new Error("The service does not accept this key.");
      dialog.onclose = null;
      dialog.close();
      dialog.remove();
      asking = null;
      resolve();
    });
    const dialog = h(
      "dialog",
      { "aria-label": "Sign in", oncancel: (event) => event.preventDefault(), onclose: () => dialog.showModal() },
      h("h2", session.key ? "Your key no longer works" : "This service needs a key"),
      h("p.muted", "Ask whoever runs faultlens for one. It is kept until you close this tab."),
      entry,
    );
    document.body.append(dialog);
    dialog.showModal();
  });
}

export async function signIn() {
  session.renew = () => (asking ??= ask());
  // Asking first keeps a refused request out of the browser's log and the service's.
  const lacksKey = !session.key && (await (await fetch("health/live")).json()).key_needed;
  if (lacksKey || !(await tryKey(session.key))) await session.renew();
}
