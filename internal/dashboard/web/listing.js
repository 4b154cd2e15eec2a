// A list of records that comes a page at a time.
import { api } from "./api.js";
import { button, empty, message, table } from "./parts.js";
import { element } from "./plot.js";

/**
 * Shows the API's list at `path` in host, and returns the function that loads it afresh.
 * @template T
 * @param {HTMLElement} host
 * @param {string} path
 * @param {string[]} headings
 * @param {(item: T) => import("./parts.js").Content[]} row
 * @param {string} none What to say of an empty list.
 */
export function listing(host, path, headings, row, none) {
  /** @type {Record<string, string>} */
  let filter = {};
  host.tabIndex = -1;

  /** @param {T[]} before @param {string} after */
  async function load(before, after) {
    const focused = () => host.contains(document.activeElement);
    try {
      /** @type {{items: T[], next?: string}} */
      const { items, next } = await api("GET", `${path}?${new URLSearchParams(after ? { ...filter, after } : filter)}`);
      const all = [...before, ...items];
      const held = focused();
      host.replaceChildren(all.length ? table(headings, all.map(row)) : empty(none), next ? button("Show more", () => load(all, next)) : "");
      if (held) host.focus(); // the button that had the focus is gone
    } catch (error) {
      host.replaceChildren(element("p", { class: "notice" }, message(error)));
    }
  }
  return (/** @type {Record<string, string>} */ narrowed = filter) => {
    filter = narrowed;
    return load([], "");
  };
}
