// The page that `weir simulate --html` writes, with plot.js inlined before it.
import { duration, element, figure, plot, ranking } from "./plot.js";

/**
 * @typedef {{caller: string, amount: number, at_least?: boolean}} Caller
 * @typedef {{name: string, numbers: string, unit: string, shadow?: boolean, refused: number, callers: number,
 *   callers_refused: number, estimated?: boolean, most_refused: Caller[], heaviest: Caller[], suggestion?: string}} Limit
 * @typedef {{policy: string, admitted: number, refused: number, codes: Record<string, number>, limits: Limit[], notes: string[],
 *   timeline: {start: number, step: number, admitted: number[], refused: number[]}}} Result
 * @typedef {Result & {requests: number, skipped: number, from: string, to: string, spare?: number,
 *   skipped_lines: {file: string, line: number, reason: string, text: string}[],
 *   compared?: Result & {newly_refused: number, newly_admitted: number}}} Simulation
 */

/** @type {Simulation} */
const report = JSON.parse(document.getElementById("report")?.textContent ?? "");
const page = document.querySelector("main") ?? document.body;

/** @param {string} title @param {string} aside @param {...(string | Node)} body */
function card(title, aside, ...body) {
  return element("section", { class: "card" }, element("header", {}, element("h2", {}, title), element("span", { class: "soft" }, aside)), ...body);
}

/** @param {string} title @param {Caller[]} callers @param {"refused" | "admitted"} tone @param {(n: number) => string} write */
function column(title, callers, tone, write) {
  const ranks = callers.map((c) => ({ label: c.caller, value: c.amount, text: (c.at_least ? "≥ " : "") + write(c.amount) }));
  return element("div", {}, element("h3", {}, title), ranks.length ? ranking(ranks, tone) : element("p", { class: "soft" }, "Nobody"));
}

/** @param {Limit} limit */
function limitCard(limit) {
  const who = `${limit.estimated ? "about " : ""}${figure(limit.callers_refused)} of ${figure(limit.callers)} callers`;
  const advice = limit.suggestion ? [element("p", {}, `To spare ${figure(100 * (report.spare ?? 0))}% of callers: `, element("code", {}, limit.suggestion))] : [];
  return card(limit.name, `${limit.numbers} · ${limit.shadow ? "would refuse" : "refuses"} ${figure(limit.refused)} requests, from ${who}`,
    element("div", { class: "columns" },
      column("Most refused", limit.most_refused, "refused", figure),
      column(`Heaviest, in ${limit.unit}`, limit.heaviest, "admitted", limit.unit === "time" ? duration : figure)),
    ...advice);
}

/** @param {Result} result */
function showResult(result) {
  const host = element("div", {});
  const notes = result.notes.map((note) => element("p", { class: "soft" }, `Note: ${note}.`));
  const codes = Object.entries(result.codes).map(([code, n]) => ` · ${figure(n)} ${code}`).join("");
  page.append(card(result.policy, `admits ${figure(result.admitted)} and refuses ${figure(result.refused)}${codes}`, element("h3", {}, "Requests a second"), host, ...notes),
    ...result.limits.map(limitCard));
  const { start, step, admitted, refused } = result.timeline;
  const draw = plot(host, `Requests a second under ${result.policy}`, [{ name: "Admitted", tone: "admitted" }, { name: "Refused", tone: "refused" }]);
  draw({ start, step, values: [admitted, refused].map((counts) => counts.map((n) => (1000 * n) / step)) });
}

const lasted = duration(Date.parse(report.to) - Date.parse(report.from));
page.append(element("h1", {}, "Weir simulation"),
  element("p", { class: "soft" }, `${figure(report.requests)} requests over ${lasted}, from ${new Date(report.from).toLocaleString("en", { dateStyle: "medium", timeStyle: "long", hourCycle: "h23" })}.`));
if (report.compared) {
  const other = report.compared;
  page.append(element("p", {}, `${other.policy} refuses ${figure(other.newly_refused)} requests that ${report.policy} admits, and admits ${figure(other.newly_admitted)} that it refuses.`));
}
showResult(report);
if (report.compared) showResult(report.compared);
if (report.skipped) {
  const rows = report.skipped_lines.map((skip) =>
    element("tr", {}, element("td", {}, `${skip.file}:${skip.line}`), element("td", {}, skip.reason), element("td", {}, element("code", {}, skip.text))));
  page.append(card("Skipped lines", `${rows.length} of ${figure(report.skipped)}`, element("table", {}, ...rows)));
}
