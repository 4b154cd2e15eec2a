// Plots and rankings, styled by theme.css. This module imports nothing and
// fetches nothing, and it puts text on a page only as text.

/**
 * @typedef {"admitted" | "refused" | "shed" | "other" | "ink"} Tone
 * @typedef {object} Series
 * @property {string} name
 * @property {Tone} tone
 * @property {boolean} [line] A dashed line, which is not stacked on the areas.
 * @typedef {object} Samples
 * @property {number} start The time of the first sample, in Unix milliseconds.
 * @property {number} step The milliseconds between samples.
 * @property {number[][]} values One array for each series, all of one length.
 * @property {number} [span] The least time to show, ending at the last sample.
 * @typedef {object} Rank
 * @property {string | Node} label
 * @property {number} value
 * @property {string} [text] What to show for the value.
 */

const SVG = "http://www.w3.org/2000/svg";
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

/** Writes a number for a glance: 0.25, 12.5, 1,234, 56.7K. @param {number} n */
export function figure(n) {
  return Math.abs(n) >= 1000 && Math.abs(n) < 10000 ? whole.format(n) : compact.format(n);
}

/** Writes a length of time. @param {number} ms */
export function duration(ms) {
  const size = Math.abs(ms);
  if (size < 1000) return `${figure(ms)} ms`;
  if (size < 120e3) return `${figure(ms / 1e3)} s`;
  if (size < 7200e3) return `${figure(ms / 60e3)} min`;
  return size < 172800e3 ? `${figure(ms / 3600e3)} h` : `${figure(ms / 86400e3)} days`;
}

/**
 * Makes an element. Strings among its children become text.
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag
 * @param {Record<string, string>} attributes
 * @param {...(string | Node)} children
 */
export function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

/** @param {string} tag @param {Record<string, string | number>} attributes */
function shape(tag, attributes, text = "") {
  const node = document.createElementNS(SVG, tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, String(value));
  node.textContent = text;
  return node;
}

/** The round step that reaches `most` in four or fewer. @param {number} most */
function roundStep(most) {
  const rough = Math.max(most, 1) / 4;
  const power = 10 ** Math.floor(Math.log10(rough));
  return power * ([1, 2, 5].find((m) => m * power >= rough) ?? 10);
}

const DAY = 86400e3;
const TIME_STEPS = [1, 5, 10, 15, 30, 60, 120, 300, 900, 1800, 3600, 10800, 21600, 43200, 86400].map((s) => s * 1000);

/** Writes a local time, no finer than `step`. @param {number} time @param {number} step @param {boolean} dated */
function clock(time, step, dated) {
  /** @type {Intl.DateTimeFormatOptions} */
  const parts = dated ? { month: "short", day: "numeric" } : {};
  if (step < DAY) Object.assign(parts, { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
  if (step < 60e3) parts.second = "2-digit";
  return new Date(time).toLocaleString("en", parts);
}

/**
 * Draws stacked areas over time in `host`, and returns the function that gives it samples.
 * Its legend reads out the sample under the pointer, or the one chosen with the arrow keys.
 * @param {Element} host
 * @param {string} title Names the plot for a screen reader.
 * @param {Series[]} series
 * @returns {(samples: Samples) => void}
 */
export function plot(host, title, series) {
  const svg = shape("svg", { "aria-hidden": "true" });
  const frame = element("div", { class: "plot", tabindex: "0", role: "slider", "aria-label": title, "aria-valuemin": "0" }, svg);
  const legend = element("div", { class: "legend" });
  host.replaceChildren(frame, legend);

  /** @type {Samples} */
  let samples = { start: 0, step: 1000, values: series.map(() => []) };
  /** The time that is being read, or null. @type {number | null} */
  let cursor = null;
  const [left, right, top, bottom] = [44, 8, 10, 24];
  const count = () => samples.values[0].length;
  const end = () => samples.start + (count() - 1) * samples.step;
  const span = () => Math.max(samples.span ?? 0, end() - samples.start, samples.step);
  const width = () => frame.clientWidth - left - right;
  const index = () => Math.max(0, Math.min(count() - 1, Math.round(((cursor ?? end()) - samples.start) / samples.step)));

  function draw() {
    const height = frame.clientHeight - top - bottom;
    if (width() <= 0 || height <= 0) return;
    let floor = samples.values[0].map(() => 0);
    const layers = series.map((s, i) => {
      const base = floor;
      if (s.line) return { s, base, edge: samples.values[i], empty: false };
      floor = base.map((below, at) => below + samples.values[i][at]);
      return { s, base, edge: floor, empty: samples.values[i].every((v) => v === 0) };
    });
    const most = layers.reduce((m, l) => l.edge.reduce((a, b) => Math.max(a, b), m), 1);
    const step = roundStep(most * 1.05);
    const ceiling = Math.ceil((most * 1.05) / step) * step;
    const x = (/** @type {number} */ time) => left + width() * (1 - (end() - time) / span());
    const y = (/** @type {number} */ value) => top + height * (1 - value / ceiling);
    const points = (/** @type {number[]} */ values) =>
      values.map((v, at) => `${x(samples.start + at * samples.step).toFixed(1)},${y(v).toFixed(1)}`);

    const nodes = [];
    for (let n = 0; n * step <= ceiling + step / 2; n++) {
      const at = y(n * step);
      nodes.push(shape("line", { class: "grid", x1: left, x2: left + width(), y1: at, y2: at }));
      nodes.push(shape("text", { x: left - 8, y: at + 4, "text-anchor": "end" }, figure(n * step)));
    }
    const dated = span() > DAY;
    if (count() > 0) {
      const rough = span() / Math.max(1, width() / (dated ? 130 : 90));
      const tick = TIME_STEPS.find((s) => s >= rough) ?? Math.ceil(rough / DAY) * DAY;
      const zone = new Date(end()).getTimezoneOffset() * 60e3;
      for (let time = Math.ceil((end() - span() - zone) / tick) * tick + zone; time <= end(); time += tick) {
        if (x(time) > left + width() - 20) continue;
        nodes.push(shape("text", { x: x(time), y: top + height + 18, "text-anchor": "middle" }, clock(time, tick, dated)));
      }
      // The lowest layer goes last, so that its edge is not hidden where those above it are zero.
      for (const { s, base, edge, empty } of [...layers].reverse()) {
        if (empty) continue;
        if (!s.line) nodes.push(shape("polygon", { class: `area ${s.tone}`, points: [...points(edge), ...points(base).reverse()].join(" ") }));
        nodes.push(shape("polyline", { class: `edge ${s.tone}${s.line ? " dashed" : ""}`, points: points(edge).join(" ") }));
      }
    }
    const at = index();
    const time = samples.start + at * samples.step;
    const reading = cursor !== null && count() > 0;
    if (reading) nodes.push(shape("line", { class: "cursor", x1: x(time), x2: x(time), y1: top, y2: top + height }));
    svg.replaceChildren(...nodes);

    const when = clock(time, samples.step, dated);
    const values = series.map((_, i) => figure(samples.values[i][at] ?? 0));
    legend.replaceChildren(
      ...series.map((s, i) =>
        element("span", {}, element("i", { class: `swatch ${s.tone}${s.line ? " dashed" : ""}` }), s.name, element("b", {}, reading ? values[i] : ""))),
      element("span", { class: "when" }, reading ? when : ""));
    frame.setAttribute("aria-valuemax", String(Math.max(0, count() - 1)));
    frame.setAttribute("aria-valuenow", String(at));
    frame.setAttribute("aria-valuetext", `${when}: ${series.map((s, i) => `${s.name} ${values[i]}`).join(", ")}`);
  }

  const move = (/** @type {number | null} */ time) => {
    cursor = count() > 0 ? time : null;
    draw();
  };
  frame.addEventListener("pointermove", (event) =>
    move(end() - span() * (1 - (event.clientX - frame.getBoundingClientRect().left - left) / width())));
  frame.addEventListener("pointerleave", () => move(null));
  frame.addEventListener("focus", () => move(cursor ?? end()));
  frame.addEventListener("blur", () => move(null));
  frame.addEventListener("keydown", (event) => {
    const by = { ArrowLeft: -1, ArrowRight: 1, PageUp: -10, PageDown: 10, Home: -count(), End: count() }[event.key];
    if (by === undefined) return;
    event.preventDefault();
    move(samples.start + (index() + by) * samples.step);
  });
  new ResizeObserver(draw).observe(frame);

  return (next) => {
    samples = next;
    draw();
  };
}

/**
 * Makes a list of bars, each as long as its share of `total`.
 * @param {Rank[]} ranks
 * @param {Tone} tone
 */
export function ranking(ranks, tone, total = Math.max(...ranks.map((r) => r.value))) {
  return element("ol", { class: "ranking" }, ...ranks.map((rank) => {
    const bar = element("i", { class: tone });
    bar.style.width = `${(100 * rank.value) / Math.max(total, rank.value, 1e-9)}%`;
    return element("li", {},
      element("span", { class: "label" }, rank.label),
      element("span", { class: "bar", "aria-hidden": "true" }, bar),
      element("span", { class: "number" }, rank.text ?? figure(rank.value)));
  }));
}
