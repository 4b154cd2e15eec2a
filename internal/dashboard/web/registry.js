// The policy in force: its limits with their postures, and its routes.
import { registry } from "./api.js";
import { aside, card, empty, input, lines, patch, soft, table, tag } from "./parts.js";
import { element } from "./plot.js";

/** What each posture does with a request that cannot be counted. */
export const POSTURES = { open: "let requests through", closed: "answered 503", local: "counted on this node alone" };

const ROUTES_SHOWN = 200;

/** @type {import("./api.js").Page} */
export async function registryPage(host) {
  const { file, limits, routes } = await registry();
  const [limitList, routeList] = [element("div", {}), element("div", { id: "routes" })];

  function listRoutes(filter = "") {
    const found = routes.filter((r) => [r.name, r.match, ...r.limits.map((l) => l.name)].some((text) => text.toLowerCase().includes(filter)));
    routeList.replaceChildren(
      table(["Route", "Limits, with the posture that applies here", "Settings"], found.slice(0, ROUTES_SHOWN).map((r) => [
        lines(element("code", {}, r.match, r.query ? `?${Object.entries(r.query).map((pair) => pair.join("=")).join("&")}` : ""), r.name === r.match ? "" : soft(r.name)),
        r.limits.length ? lines(...r.limits.map((l) => element("span", {}, l.name, " ", tag(l.posture)))) : soft("none"),
        soft([r.auth && `auth: ${r.auth}`, `${r.priority} priority`, r.idempotency && `idempotency ${r.idempotency}`, r.runs && "runs", r.final && "final"].filter(Boolean).join(", ")),
      ])),
      found.length > ROUTES_SHOWN ? empty(`${found.length - ROUTES_SHOWN} more match. Narrow the filter to see them.`) : "");
  }
  const filter = input({ name: "filter", label: "Filter by pattern, name or limit" });
  filter.addEventListener("input", () => listRoutes(filter.querySelector("input")?.value.trim().toLowerCase()));
  listRoutes();
  host.append(card("Limits", [aside(`this node · ${file}`)], limitList), card("Routes", [aside("in the order of the file")], filter, routeList));

  return (overview) => patch(limitList, table(["Limit", "Per", "Shape", "Allowance", "On failure"], limits.map((l) => [
    element("span", {}, l.name, " ", l.shadow ? tag("shadow") : ""),
    l.per.join(", ") || soft("everyone"),
    `${l.shape} of ${l.unit}`,
    lines(l.rule, ...Object.entries(l.tiers ?? {}).map(([tier, rule]) => soft(`${tier}: ${rule}`))),
    element("span", {}, tag(l.on_failure), ...(overview.limits.find((live) => live.name === l.name)?.postures ?? []).map((p) => tag(`${p} in force`, "alarm"))),
  ])));
}
