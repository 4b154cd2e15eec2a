// One caller's exceptions to a limit.
import { api, registry } from "./api.js";
import { listing } from "./listing.js";
import { actions, ask, button, card, date, given, lines, quoted, soft, tag } from "./parts.js";
import { element } from "./plot.js";

/**
 * @import {Limit, Page} from "./api.js"
 * @import {Field} from "./parts.js"
 * @typedef {{reason?: string, ends?: string}} Term
 * @typedef {Term & {id: string, limit: string, caller: Record<string, string>, numbers?: Record<string, string>, block?: Term, applies: boolean}} Override
 * @typedef {(limit: Limit, caller: Record<string, string>) => Promise<unknown>} Change
 */

const REASON = { name: "reason", label: "Reason" };
const ENDS = { name: "ends", label: "Ends", hint: "never; or 2h, 7d, 2030-01-31" };

/**
 * Asks for the caller, if it is not known, and for `fields`. Those named number.* are the override's numbers.
 * @param {{title: string, text: string, verb: string, path: string, fields: Field[]}} form
 * @param {Limit} limit
 * @param {Record<string, string>} caller
 */
function propose({ path, fields, ...form }, limit, caller) {
  const who = limit.per.map((name) => ({ name: `caller.${name}`, label: name, value: caller[name], attributes: { required: "" } }));
  return ask({ ...form, fields: [...who, ...fields] }, (values) => {
    const group = (/** @type {string} */ prefix) => Object.fromEntries(
      Object.entries(given(values)).filter(([name]) => name.startsWith(prefix)).map(([name, value]) => [name.slice(prefix.length), value]));
    const numbers = group("number.");
    return api("POST", path, {
      limit: limit.name, caller: group("caller."), ...given({ reason: values.reason, ends: values.ends }),
      ...(Object.keys(numbers).length ? { numbers } : {}),
    });
  });
}

/** @type {Change} */
export function setNumbers(limit, caller) {
  const timed = limit.unit === "time";
  const size = { name: "number.limit", label: "Limit", hint: timed ? "such as 10m" : "such as 1000" };
  const numbers = {
    bucket: [
      { name: "number.rate", label: "Rate", hint: timed ? "such as 500ms/s" : "such as 100/1m" },
      { name: "number.burst", label: "Burst", hint: timed ? "such as 30s" : "such as 50" },
    ],
    window: [size, { name: "number.period", label: "Period", hint: "such as 1h" }],
  }[limit.shape] ?? [size];
  const text = `The limit allows ${limit.rule}. A number left blank stays as the policy has it.`;
  return propose({ title: `Override ${limit.name}`, text, verb: "Save", path: "overrides", fields: [...numbers, ENDS, REASON] }, limit, caller);
}

/** @type {Change} */
export const block = (limit, caller) => propose({
  title: `Block on ${limit.name}`, text: "The caller gets 403 wherever this limit applies.", verb: "Block", path: "overrides/block", fields: [ENDS, REASON],
}, limit, caller);

/** @type {Change} */
export const reset = (limit, caller) => propose({
  title: `Reset ${limit.name}`, text: "The caller gets a fresh balance.", verb: "Reset", path: "overrides/reset", fields: [REASON],
}, limit, caller);

/** @type {Page} */
export async function overridesPage(host) {
  const limits = (await registry()).limits.filter((l) => l.shape !== "random");

  /** @param {Change} change @param {Limit[]} among */
  const start = (change, among) => async () => {
    const limit = await ask({ title: "On which limit?", fields: [{ name: "limit", label: "Limit", choices: among.map((l) => l.name) }], verb: "Next" },
      (values) => among.find((l) => l.name === values.limit));
    if (limit && (await change(limit, {}))) await reload();
  };

  /** @param {Override} o */
  async function clear(o) {
    const form = { title: `Clear the override on ${o.limit}`, text: "The caller goes back to the policy's numbers, and is not blocked.", fields: [], verb: "Clear" };
    if (await ask(form, () => api("DELETE", `overrides/${o.id}`))) await reload();
  }

  const list = element("div", { id: "override-list" });
  const reload = listing(list, "overrides", ["Caller", "Limit", "Change", "Ends", "Reason", "~Actions"], (/** @type {Override} */ o) => {
    const terms = [...(o.numbers ? [o] : []), ...(o.block ? [o.block] : [])];
    return [
      lines(...Object.entries(o.caller).map(([name, value]) => element("span", {}, soft(name), " ", quoted(value)))),
      element("span", {}, o.limit, " ", o.applies ? "" : tag("no longer applies")),
      lines(Object.entries(o.numbers ?? {}).map((pair) => pair.join(" ")).join(", "), o.block ? tag("blocked", "alarm") : ""),
      lines(...terms.map((t) => date(t.ends))),
      lines(...terms.map((t) => soft(quoted(t.reason ?? "–")))),
      actions(button("Clear", () => clear(o), { "aria-label": `Clear ${Object.values(o.caller).join(" ")} on ${o.limit}` })),
    ];
  }, "No caller has an override.");

  host.append(card("Overrides", [
    soft("the same on every node that shares these records"),
    actions(button("Block a caller", start(block, limits.filter((l) => !l.shadow))), button("New override", start(setNumbers, limits), { class: "primary" })),
  ], list));
  await reload();
}
