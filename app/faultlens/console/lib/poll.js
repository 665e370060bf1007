// Keeping a page current while it is visible, and saying so when that fails.

import { fill, h } from "./dom.js";
import { dateTime } from "./format.js";

const failures = new Map();

function report() {
  const [text] = failures.values();
  const banner = document.getElementById("stale");
  if (banner.textContent !== (text ?? "")) fill(banner, text && h("p", text));
}

/** Call `refresh` every few seconds until `signal` aborts. A call never overlaps the one before. */
export function poll(refresh, signal, seconds = 3) {
  let current = Date.now();
  let busy = false;
  async function tick() {
    if (busy || document.hidden) return;
    busy = true;
    try {
      await refresh();
      current = Date.now();
      failures.delete(tick);
    } catch (error) {
      if (!signal.aborted) failures.set(tick, `Not updated since ${dateTime(current)}. ${error.message} Trying again.`);
    }
    busy = false;
    report();
  }
  if (signal.aborted) return;
  const timer = setInterval(tick, seconds * 1000);
  document.addEventListener("visibilitychange", tick, { signal });
  signal.addEventListener("abort", () => {
    clearInterval(timer);
    failures.delete(tick);
    report();
  });
}

/** Wrap `load` so that `show` never gets an answer older than one that it has had. */
export function newest(load, show) {
  let asked = 0;
  let shown = 0;
  return async (...given) => {
    const ticket = ++asked;
    const answer = await load(...given);
    if (ticket < shown) return;
    shown = ticket;
    await show(answer);
  };
}
