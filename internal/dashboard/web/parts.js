// The pieces that pages are made of.
import { duration, element, figure } from "./plot.js";

/**
 * @typedef {string | Node} Content
 * @typedef {object} Field
 * @property {string} name
 * @property {string} [label]
 * @property {string} [value]
 * @property {string} [hint]
 * @property {string[]} [choices]
 * @property {Record<string, string>} [attributes]
 */

/** @param {string} text @param {string} [tone] */
export const tag = (text, tone = "") => element("span", { class: `tag ${tone}` }, text);

/** @param {...Content} content */
export const soft = (...content) => element("span", { class: "soft" }, ...content);

/** @param {string} text */
export const aside = (text) => element("span", { class: "aside" }, text);

/** @param {string} text */
export const empty = (text) => element("p", { class: "empty" }, text);

/** Keeps a caller's own text from reordering what is around it. @param {string} text */
export const quoted = (text) => element("bdi", {}, text);

/** @param {...Content} content */
export const lines = (...content) => element("div", { class: "lines" }, ...content.filter(Boolean).map((c) => element("span", {}, c)));

/** @param {string} title @param {Content[]} heading @param {...Content} body */
export const card = (title, heading, ...body) =>
  element("section", { class: "card" }, element("header", {}, element("h2", {}, title), ...heading), ...body);

/** @param {...Content} buttons */
export const actions = (...buttons) => element("div", { class: "actions" }, ...buttons);

/** Writes an amount of a limit's unit. Time is in milliseconds. @param {string} unit @param {number} n */
export const amount = (unit, n) => (unit === "time" ? duration(n) : figure(n));

/** @param {string[]} per */
export const scope = (per) => (per.length ? `for each ${per.join(" and ")}` : "for everyone together");

/** @param {string | undefined} time */
export const date = (time) =>
  time ? new Date(time).toLocaleString("en", { dateStyle: "medium", timeStyle: "short", hourCycle: "h23" }) : "never";

/** @param {string} text @param {() => unknown} act @param {Record<string, string>} [attributes] */
export function button(text, act, attributes = {}) {
  const node = element("button", { type: "button", ...attributes }, text);
  node.addEventListener("click", act);
  return node;
}

/** @param {number} share @param {string} tone */
export function bar(share, tone) {
  const filled = element("i", { class: tone });
  filled.style.width = `${100 * Math.max(0, Math.min(1, share))}%`;
  return element("span", { class: "bar", "aria-hidden": "true" }, filled);
}

/**
 * A heading that begins with # is over numbers, and one that begins with ~ is for screen readers only.
 * @param {string[]} headings
 * @param {Content[][]} rows
 */
export function table(headings, rows) {
  const align = (/** @type {number} */ i) => ({ class: headings[i].startsWith("#") ? "number" : "" });
  const heading = (/** @type {string} */ text) => element("span", { class: text.startsWith("~") ? "unseen" : "" }, text.replace(/^[#~]/, ""));
  return element("div", { class: "scroll" }, element("table", {},
    element("thead", {}, element("tr", {}, ...headings.map((text, i) => element("th", { scope: "col", ...align(i) }, heading(text))))),
    element("tbody", {}, ...rows.map((row) => element("tr", {}, ...row.map((cell, i) => element("td", align(i), cell)))))));
}

/**
 * Gives host these children by changing those it has, so that focus and a click
 * in progress outlast a refresh. A node that is kept keeps its listeners.
 * @param {Element} host
 * @param {...Node} wanted
 */
export function patch(host, ...wanted) {
  wanted.forEach((next, i) => {
    const old = host.childNodes[i];
    if (!old) {
      host.append(next);
    } else if (old instanceof HTMLElement && next instanceof HTMLElement && old.tagName === next.tagName) {
      for (const name of old.getAttributeNames()) if (!next.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of next.attributes) {
        if (name === "style") old.style.cssText = value;
        else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      }
      patch(old, ...next.childNodes);
    } else if (!old.isEqualNode(next)) {
      old.replaceWith(next);
    }
  });
  while (host.childNodes.length > wanted.length) host.lastChild?.remove();
}

/** @param {Field} field */
export function input({ name, label = name, value = "", hint = "", choices, attributes }) {
  const control = choices
    ? element("select", { name }, ...choices.map((choice) => element("option", { value: choice }, choice || "(none)")))
    : element("input", { name, placeholder: hint, autocomplete: "off", spellcheck: "false", ...attributes });
  if (value) control.value = value;
  return element("label", {}, element("span", {}, label), control);
}

/** Calls `act` with a form's values when it is sent. @param {HTMLFormElement} form @param {(values: Record<string, string>) => unknown} act */
export function onSubmit(form, act) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    act(Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value).trim()])));
  });
  return form;
}

/** @param {Record<string, string>} values */
export const given = (values) => Object.fromEntries(Object.entries(values).filter(([, value]) => value));

/** @param {unknown} error */
export const message = (error) => (error instanceof Error ? error.message : String(error));

/**
 * Shows a form in a dialog, which stays open with the error if `act` fails.
 * @template T
 * @param {{title: string, text?: Content, fields: Field[], verb: string, final?: boolean}} form A final form has no Cancel.
 * @param {(values: Record<string, string>) => T | Promise<T>} act
 * @returns {Promise<T | undefined>} What `act` gave, or nothing if the dialog was dismissed.
 */
export function ask({ title, text = "", fields, verb, final }, act) {
  const fault = element("p", { role: "alert" });
  const dialog = element("dialog", { "aria-label": title });
  /** @type {T | undefined} */
  let result;
  let busy = false;
  const form = element("form", {}, element("h2", {}, title), text && element("p", { class: "soft" }, text), ...fields.map(input), fault,
    actions(final ? "" : button("Cancel", () => busy || dialog.close()), element("button", { class: "primary" }, verb)));
  dialog.append(onSubmit(form, async (values) => {
    if (busy) return;
    busy = true;
    try {
      result = await act(values);
      dialog.close();
    } catch (error) {
      fault.textContent = message(error);
    } finally {
      busy = false;
    }
  }));
  // An answer on its way may hold a secret that is shown only once.
  dialog.addEventListener("cancel", (event) => busy && event.preventDefault());
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => {
    dialog.remove();
    resolve(result);
  }));
}
