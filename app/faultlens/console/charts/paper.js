// Printing. A canvas ignores the print stylesheet, so the charts redraw themselves for paper.

export const PAPER_WIDTH = 680;
export const onPaper = () => document.documentElement.classList.contains("paper");

function setPaper(on) {
  if (on === onPaper()) return;
  document.documentElement.classList.toggle("paper", on);
  dispatchEvent(new Event("repaint"));
}

export function printPage() {
  setPaper(true);
  // uPlot draws in a microtask, which would not run inside print().
  setTimeout(print);
}

addEventListener("beforeprint", () => setPaper(true));
addEventListener("afterprint", () => setPaper(false));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => dispatchEvent(new Event("repaint")));
