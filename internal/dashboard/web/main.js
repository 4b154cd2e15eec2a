// Picks the page, and keeps it up to date.
import { api } from "./api.js";
import { callerPage } from "./caller.js";
import { keysPage } from "./keys.js";
import { overridesPage } from "./overrides.js";
import { overviewPage } from "./overview.js";
import { message, patch } from "./parts.js";
import { element } from "./plot.js";
import { POSTURES, registryPage } from "./registry.js";

const pages = new Map(Object.entries({
  overview: overviewPage, caller: callerPage, registry: registryPage, keys: keysPage, overrides: overridesPage,
}));
const byId = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const notice = (/** @type {string} */ text) => element("p", { class: "notice" }, text);

/** @type {import("./api.js").Overview | undefined} */
let latest;
/** @type {((overview: import("./api.js").Overview) => unknown) | void} */
let refresh;
let paused = false;

async function navigate() {
  const [asked, query] = location.hash.slice(1).split("?");
  const name = pages.has(asked) ? asked : "overview";
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.getAttribute("href") === `#${name}` ? "page" : null;
  const host = element("div", { class: "stack", id: `${name}-page` });
  refresh = undefined;
  byId("page").replaceChildren(host);
  try {
    const next = await pages.get(name)?.(host, new URLSearchParams(query));
    if (!host.isConnected) return;
    refresh = next;
    if (latest) await refresh?.(latest);
  } catch (error) {
    host.append(notice(message(error)));
  }
}

/** @param {import("./api.js").Overview} overview */
function warnings({ stale, limits, shared }) {
  const cause = shared ? "the counter store is out of reach" : "its table in memory is full";
  const failing = Object.entries(POSTURES).flatMap(([posture, effect]) => {
    const names = limits.filter((l) => l.postures.includes(posture)).map((l) => l.name);
    return names.length ? [`In the last minute ${names.join(", ")} could not be counted (${cause}), so on_failure: ${posture} ${effect}.`] : [];
  });
  return stale ? ["The last reload failed, and an older policy is still running. The gateway's log says why.", ...failing] : failing;
}

async function poll() {
  try {
    if (!latest || (!paused && !document.hidden)) {
      const overview = (latest = /** @type {import("./api.js").Overview} */ (await api("GET", "dashboard/overview")));
      byId("node").textContent = `node ${overview.node} · counters ${overview.shared ? "shared" : "in memory"}`;
      await refresh?.(overview);
      patch(byId("notices"), ...warnings(overview).map(notice));
    }
  } catch (error) {
    patch(byId("notices"), notice(`${message(error)}${latest ? " The figures below are the last that it gave." : ""}`));
  }
  setTimeout(poll, 1000);
}

const THEME = "weir-theme";
const system = matchMedia("(prefers-color-scheme: dark)");
const dark = () => (localStorage.getItem(THEME) ?? (system.matches ? "dark" : "light")) === "dark";
function paint() {
  document.documentElement.dataset.theme = dark() ? "dark" : "light";
  byId("theme").textContent = dark() ? "Light" : "Dark";
}
byId("theme").addEventListener("click", () => {
  // Going back to the system's choice follows the system again.
  if (dark() !== system.matches) localStorage.removeItem(THEME);
  else localStorage.setItem(THEME, dark() ? "light" : "dark");
  paint();
});
byId("pause").addEventListener("click", () => {
  paused = !paused;
  byId("pause").ariaPressed = String(paused);
});
system.addEventListener("change", paint);
addEventListener("hashchange", navigate);
paint();
navigate();
poll();
