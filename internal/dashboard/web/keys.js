// API keys.
import { api, registry } from "./api.js";
import { listing } from "./listing.js";
import { actions, ask, button, card, date, given, input, lines, onSubmit, quoted, soft, tag } from "./parts.js";
import { element } from "./plot.js";

/** @typedef {{id: string, last4: string, name: string, tenant: string, user: string, tier: string, scopes: string[] | null, status: string, expires?: string, lastUsed?: string, key?: string}} Key */

const words = (/** @type {string} */ text) => text.split(/[\s,]+/).filter(Boolean);

/** @type {import("./api.js").Page} */
export async function keysPage(host) {
  const { tiers } = await registry();

  /** @param {Partial<Key>} key @returns {import("./parts.js").Field[]} */
  const settings = (key) => [
    { name: "name", label: "Name", value: key.name },
    ...(tiers.length || key.tier ? [{ name: "tier", label: "Tier", choices: [...new Set(["", ...tiers, key.tier ?? ""])], value: key.tier }] : []),
    { name: "scopes", label: "Scopes", hint: "read write", value: key.scopes?.join(" ") },
    { name: "expires", label: "Expires", hint: key.id ? "unchanged; or 90d, 2030-01-31, never" : "never; or 90d, 2030-01-31" },
  ];

  /** @param {Key | undefined} changed */
  async function done(changed) {
    if (changed?.key) {
      const fields = [{ name: "secret", label: `The secret of ${changed.id}`, value: changed.key, attributes: { readonly: "" } }];
      const shown = ask({ title: "Copy the key now", text: "Weir keeps only a hash, so it cannot be shown again.", fields, verb: "Done", final: true }, () => {});
      if (document.activeElement instanceof HTMLInputElement) document.activeElement.select();
      await shown;
    }
    if (changed) await reload();
  }

  const create = () => ask({
    title: "New key", verb: "Create",
    fields: [{ name: "tenant", label: "Tenant", attributes: { required: "" } }, { name: "user", label: "User" }, ...settings({})],
  }, (values) => api("POST", "keys", { ...given(values), scopes: words(values.scopes) })).then(done);

  /** @type {Record<string, (key: Key) => Promise<Key | undefined>>} */
  const changes = {
    Edit: (key) => ask({ title: `Edit ${key.id}`, fields: settings(key), verb: "Save" },
      (values) => api("PATCH", `keys/${key.id}`, { ...values, scopes: words(values.scopes), expires: values.expires || undefined })),
    Rotate: (key) => ask({
      title: `Rotate ${key.id}`, verb: "Rotate", text: "The key gets a new secret, and keeps its balances.",
      fields: [{ name: "overlap", label: "The old secret works for", value: "24h" }],
    }, (values) => api("POST", `keys/${key.id}/rotate`, given(values))),
    Revoke: (key) => ask({ title: `Revoke ${key.id}`, text: "This cannot be undone.", fields: [{ name: "reason", label: "Reason" }], verb: "Revoke" },
      (values) => api("POST", `keys/${key.id}/revoke`, given(values))),
  };

  const list = element("div", { id: "key-list" });
  const reload = listing(list, "keys", ["Key", "Tenant", "Tier and scopes", "Status", "Last used", "~Actions"], (/** @type {Key} */ key) => [
    lines(element("a", { href: `#caller?key=${key.id}` }, element("code", {}, key.id)), soft(quoted(key.name), key.last4 && ` …${key.last4}`)),
    lines(quoted(key.tenant), key.user && soft(quoted(key.user))),
    lines(key.tier, soft((key.scopes ?? []).join(" "))),
    lines(tag(key.status, key.status === "active" ? "admitted" : ""), key.expires && key.status === "active" ? soft(`until ${date(key.expires)}`) : ""),
    soft(date(key.lastUsed)),
    key.status === "revoked" ? "" : actions(...Object.entries(changes).map(([verb, change]) =>
      button(verb, () => change(key).then(done), { "aria-label": `${verb} ${key.id}` }))),
  ], "There are no keys to show.");

  const filter = onSubmit(element("form", { class: "row" }, input({ name: "tenant", label: "Only this tenant" }), element("button", {}, "Filter")),
    (values) => reload(given(values)));
  host.append(card("API keys", [soft("the same on every node that shares these records"), actions(button("New key", create, { class: "primary" }))], filter, list));
  await reload();
}
