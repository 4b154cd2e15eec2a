// One caller's balances.
import { api, registry } from "./api.js";
import { block, reset, setNumbers } from "./overrides.js";
import { actions, amount, aside, bar, button, card, empty, given, input, lines, message, onSubmit, patch, scope, soft, table, tag } from "./parts.js";
import { duration, element } from "./plot.js";

/**
 * @import {Limit, Page} from "./api.js"
 * @typedef {{limit: string, rule: string, known: boolean, size: number, remaining: number, fullIn: number, blocked: boolean, overridden: boolean, byAddress: boolean}} Balance
 */

/** @type {Page} */
export async function callerPage(host, query) {
  const { limits, tiers } = await registry();
  const names = [...new Set([...limits.flatMap((l) => l.per), ...(query.has("key") ? ["key"] : []), "ip"])];
  const fields = names.map((name) => input({ name, value: query.get(name) ?? "" }));
  if (tiers.length) fields.push(input({ name: "tier", choices: ["", ...tiers], value: query.get("tier") ?? "" }));
  const [whose, results] = [aside(""), element("div", { id: "balances" })];
  // What is typed may be a secret, so it stays out of the address bar and the history.
  let asked = given(Object.fromEntries(query));
  /** @type {Record<string, string>} */
  let caller = {};
  let listed = "";

  /** @param {Balance} b @param {Limit} limit */
  function row(b, limit) {
    const spent = b.remaining <= 0;
    const left = b.remaining < 0 ? `${amount(limit.unit, -b.remaining)} in debt` : `${amount(limit.unit, b.remaining)} of ${amount(limit.unit, b.size)}`;
    const act = (/** @type {string} */ verb, /** @type {typeof block} */ change) =>
      button(verb, () => change(limit, caller).then(show), { "aria-label": `${verb} on ${limit.name}` });
    return [
      lines(limit.name, soft(b.byAddress ? `by address, for requests with no ${limit.per.join(" or ")}` : scope(limit.per))),
      element("span", {}, b.rule, " ", b.overridden ? tag("override", "shed") : "", b.blocked ? tag("blocked", "alarm") : "", limit.shadow ? tag("shadow") : ""),
      b.known ? bar(b.remaining / b.size, spent ? "refused" : "admitted") : "",
      b.known ? left : tag("store out of reach", "alarm"),
      b.known && b.fullIn > 0 ? duration(b.fullIn) : soft("–"),
      b.byAddress ? "" : actions(act("Override", setNumbers), act("Reset", reset), limit.shadow ? "" : act("Block", block)),
    ];
  }

  async function show() {
    const mine = asked;
    if (Object.keys(mine).length === 0) return results.replaceChildren(empty("Name a caller, or follow one from the overview. Looking spends nothing."));
    try {
      /** @type {{caller: Record<string, string>, balances: Balance[]}} */
      const answer = await api("POST", "dashboard/balances", { caller: mine });
      if (mine !== asked) return;
      caller = answer.caller;
      const rows = answer.balances.flatMap((b) => limits.filter((l) => l.name === b.limit).map((l) => row(b, l)));
      // A button belongs to its limit, so rows are reused only for the same limits.
      const listing = answer.balances.map((b) => b.limit).join();
      if (listing !== listed) results.replaceChildren();
      listed = listing;
      patch(results, rows.length ? table(["Limit", "Allowance", "~Share left", "#Left", "#Full in", "~Actions"], rows) : empty("No limit is counted by only those values."),
        ...(tiers.length && !caller.tier ? [empty("These are the numbers for a caller with no tier.")] : []));
    } catch (error) {
      if (mine === asked) patch(results, element("p", { class: "notice" }, message(error)));
    }
  }

  const form = onSubmit(element("form", { class: "row" }, ...fields, element("button", { class: "primary" }, "Look up")), (values) => {
    asked = given(values);
    return show();
  });
  host.append(card("One caller's balances", [whose], form, results));
  form.querySelector("input")?.focus();
  return (overview) => {
    whose.textContent = overview.shared ? "shared by every node" : "this node's memory";
    return show();
  };
}
