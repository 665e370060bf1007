// A chart's vertical scale. The log is taken here, because statistics can be zero or negative.

const LOG_FROM = 25;

const highest = (points, of) => points.reduce((most, point) => Math.max(most, of(point)), -Infinity);

/** Whether the peaks would press the limit flat against a linear axis. */
export const wantsLog = (points) => points.some(({ value, limit }) => limit > 0 && value > LOG_FROM * limit);

export function verticalScale(points, log) {
  if (!points.length) return { to: (value) => value, from: (value) => value, range: [0, 1] };
  const top = highest(points, ({ value, limit }) => Math.max(value, limit));
  const bottom = -highest(points, ({ value, lowest, limit }) => -Math.min(lowest ?? value, limit));
  const limit = -highest(points, (point) => -point.limit);
  if (log && limit > 0) {
    const floor = Math.max(bottom, limit / 100);
    const [low, high] = [Math.log10(floor), Math.log10(top)];
    const margin = 0.06 * (high - low) || 0.5;
    return {
      to: (value) => Math.log10(Math.max(value, floor)),
      from: (value) => 10 ** value,
      range: [low - margin, high + margin],
      ticks(most) {
        const stride = Math.ceil((high - low) / most);
        const multiples = 3 * (high - low) <= most ? [1, 2, 5] : [1];
        const ticks = [];
        for (let power = Math.floor(low); power <= high + 1; power += stride || 1) {
          ticks.push(...multiples.map((multiple) => power + Math.log10(multiple)));
        }
        return ticks.filter((tick) => tick >= low - margin && tick <= high + margin);
      },
    };
  }
  const low = Math.min(bottom, 0);
  return { to: (value) => value, from: (value) => value, range: [low, top + 0.08 * (top - low || 1)] };
}

/** Round values across a range, at most `most` of them. */
export function evenTicks([low, high], most, smallest = 0) {
  const rough = Math.max((high - low) / most, smallest);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((multiple) => multiple * power >= rough);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, at) => (first + at) * step + 0);
}
