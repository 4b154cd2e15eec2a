// Who is throttled, and the node's traffic, capacity and limits.
import { amount, aside, bar, card, empty, patch, quoted, scope, soft, table, tag } from "./parts.js";
import { duration, element, figure, plot, ranking } from "./plot.js";

/** @import {Caller, LiveLimit, Overview, Page, Ranking} from "./api.js" */

const THROTTLED_SHOWN = 6;
/** The figures over a plot are means of this many seconds. */
const MEAN_OF = 10;

/** Names a caller, with a link to its balances unless a value is hidden. @param {Caller} caller */
function name({ values, tier }) {
  if (values.length === 0) return soft("everyone");
  const title = values.map((v) => (v.hidden ? `a hidden ${v.attribute}` : `${v.attribute} ${v.text}`)).join(", ");
  const parts = values.flatMap((v, i) => [
    i ? " · " : "", v.hidden ? element("code", {}, v.text) : quoted(v.text), v.for ? soft(` (no ${v.for})`) : "",
  ]);
  if (values.some((v) => v.hidden)) return element("span", { title }, ...parts);
  const query = new URLSearchParams(values.map((v) => [v.attribute, v.text]));
  if (tier) query.set("tier", tier);
  return element("a", { href: `#caller?${query}`, title }, ...parts);
}

/** @param {Caller} caller @param {string} unit */
const count = (caller, unit) => `${caller.exact ? "" : "≥ "}${amount(unit, caller.amount)}`;

/** @param {LiveLimit} limit @param {string} rule */
const allowance = (limit, rule) => `${rule}${["requests", "time"].includes(limit.unit) ? "" : ` (${limit.unit})`} ${scope(limit.per)}`;

/** @param {Overview} overview */
function throttled({ limits, ranked }) {
  const rows = limits
    .flatMap((limit) => limit.refused.callers.map((caller) => ({ limit, caller })))
    .sort((a, b) => Number(a.limit.shadow) - Number(b.limit.shadow) || b.caller.amount - a.caller.amount)
    .slice(0, THROTTLED_SHOWN);
  const enforced = rows.filter((row) => !row.limit.shadow);
  const total = limits.reduce((sum, l) => sum + (l.shadow ? 0 : l.refused.total), 0);
  const verdict = element("h2", { id: "verdict" }, "No limit is refusing anyone");
  if (enforced.length) {
    const first = enforced[0].caller;
    const own = enforced.filter((row) => JSON.stringify(row.caller.values) === JSON.stringify(first.values));
    const share = own.reduce((sum, row) => sum + row.caller.amount, 0) / total;
    if (share < 0.25) verdict.replaceChildren(`${figure(total)} refusals are spread over many callers`);
    else verdict.replaceChildren(name(first), " is being throttled", soft(`, with ${Math.floor(100 * share)}% of all refusals`));
  }
  const most = Math.max(...rows.map((row) => row.caller.amount));
  return [
    element("header", {}, verdict, aside(`this node · last ${duration(Math.round(ranked / 1000) * 1000)}`)),
    rows.length === 0 ? empty("Callers who run into a limit will appear here.") : table(["Caller", "Limit", "Allowance", "~Share", "#Refused"],
      rows.map(({ limit, caller }) => [
        name(caller),
        element("span", {}, limit.name, " ", limit.shadow ? tag("shadow: let through") : ""),
        soft(allowance(limit, caller.rule), caller.tier ? `, tier ${caller.tier}` : ""),
        bar(caller.amount / most, limit.shadow ? "other" : "refused"),
        count(caller, "requests"),
      ])),
  ];
}

/** @param {LiveLimit} limit */
function limitCard(limit) {
  /** @param {string} title @param {Ranking} ranks @param {string} unit @param {import("./plot.js").Tone} tone */
  const column = (title, { callers, total }, unit, tone) => element("div", {},
    element("h3", {}, title, total ? ` · ${amount(unit, total)} in all` : ""),
    callers.length ? ranking(callers.map((c) => ({ label: name(c), value: c.amount, text: count(c, unit) })), tone, total) : empty("Nobody"));
  return card(limit.name,
    [soft(allowance(limit, limit.rule)), limit.shadow ? tag("shadow") : "", ...limit.postures.map((p) => tag(`failing ${p}`, "alarm")), aside("this node")],
    element("div", { class: "pair" },
      column("Heaviest", limit.heaviest, limit.unit, "admitted"),
      column(limit.shadow ? "Would be refused" : "Most refused", limit.refused, "requests", limit.shadow ? "other" : "refused")));
}

/** @param {string} label @param {string} value @param {string} [tone] */
const stat = (label, value, tone = "") => element("div", {}, element("dt", {}, label), element("dd", { class: tone }, value));

/**
 * Averages a long history over a few seconds at a time. The groups follow the clock, so old ones keep their shape.
 * @param {import("./plot.js").Samples} samples
 */
function calm({ start, step, values, span }) {
  const size = Math.max(1, Math.ceil(values[0].length / 100));
  const skip = (size - (Math.floor(start / step) % size)) % size;
  const means = values.map((all) => Array.from({ length: Math.floor((all.length - skip) / size) },
    (_, i) => all.slice(skip + i * size, skip + (i + 1) * size).reduce((a, b) => a + b) / size));
  return { start: start + (skip + size - 1) * step, step: step * size, values: means, span };
}

/** @type {Page} */
export async function overviewPage(host) {
  const who = element("section", { class: "card", id: "throttled" });
  const [rates, load] = [element("dl", { class: "figures" }), element("dl", { class: "figures" })];
  const [traffic, queue, upstreams] = [element("div", { id: "traffic" }), element("div", { id: "queue" }), element("div", {})];
  const capacity = card("Capacity and queue", [aside("this node")], load, queue, upstreams);
  const limits = element("div", { class: "columns", id: "limits" });
  capacity.hidden = true;
  host.append(who, element("div", { id: "plots" }, card("Requests a second", [aside(`this node · mean of ${MEAN_OF} s`)], rates, traffic), capacity), limits);

  const outcomes = /** @type {const} */ (["admitted", "refused", "shed", "other"]);
  const drawTraffic = plot(traffic, "Requests a second", outcomes.map((tone) => ({ name: tone === "other" ? "other errors" : tone, tone })));
  const drawQueue = plot(queue, "Calls at the upstream", [
    { name: "running", tone: "admitted" }, { name: "waiting", tone: "shed" }, { name: "slots", tone: "ink", line: true },
  ]);

  return (overview) => {
    const { end, step, series } = overview.history;
    const samples = (/** @type {readonly string[]} */ names) => {
      const values = names.map((n) => series?.[n] ?? []);
      return calm({ start: end - (values[0].length - 1) * step, step, values, span: 30e3 });
    };
    patch(who, ...throttled(overview));
    patch(rates, ...outcomes.slice(0, 3).map((outcome) => {
      const last = series?.[outcome].slice(-MEAN_OF) ?? [0];
      const mean = last.reduce((a, b) => a + b) / last.length;
      return stat(outcome, figure(Math.round(mean * 10) / 10), mean ? outcome : "other");
    }));

    const loads = overview.capacity.upstreams;
    const sum = (/** @type {"running" | "slots" | "waiting"} */ field) => figure(loads.reduce((n, l) => n + l[field], 0));
    capacity.hidden = loads.length === 0;
    patch(load, stat("slots in use", `${sum("running")} of ${sum("slots")}`), stat("waiting", sum("waiting")),
      stat("demand", `${Math.round(100 * overview.capacity.saturation)}%`, overview.capacity.saturation > 1 ? "shed" : ""));
    const detailed = loads.length > 1 || loads.some((l) => l.auto);
    patch(upstreams, ...(detailed ? [table(["Upstream", "Slots", "#Waiting"],
      loads.map((l) => [l.upstream, `${l.running} of ${l.slots}${l.auto ? ` (auto: ${l.auto})` : ""}`, figure(l.waiting)]))] : []));
    drawTraffic(samples(outcomes));
    drawQueue(samples(["running", "waiting", "slots"]));

    patch(limits, ...overview.limits.map(limitCard), ...(overview.more ? [empty(`${overview.more} quieter limits are not shown.`)] : []));
  };
}
