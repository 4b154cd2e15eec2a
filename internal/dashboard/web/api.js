// The admin API, and the shapes of its answers.
import { ask } from "./parts.js";

/**
 * @typedef {{attribute: string, text: string, hidden?: boolean, for?: string}} Value
 * @typedef {{values: Value[], tier?: string, rule: string, amount: number, exact: boolean}} Caller
 * @typedef {{total: number, callers: Caller[]}} Ranking
 * @typedef {{name: string, per: string[], rule: string, unit: string, shadow: boolean, postures: string[], heaviest: Ranking, refused: Ranking}} LiveLimit
 * @typedef {{upstream: string, saturation: number, slots: number, running: number, waiting: number, auto?: string}} Load
 * @typedef {object} Overview
 * @property {string} node
 * @property {boolean} shared
 * @property {boolean} stale
 * @property {number} ranked
 * @property {{end: number, step: number, series: Record<string, number[]> | null}} history
 * @property {{saturation: number, upstreams: Load[]}} capacity
 * @property {LiveLimit[]} limits
 * @property {number} more
 *
 * @typedef {{name: string, per: string[], shape: string, unit: string, rule: string, tiers?: Record<string, string>, on_failure: string, shadow?: boolean}} Limit
 * @typedef {{name: string, match: string, query?: Record<string, string>, final?: boolean, auth?: string, priority: string, idempotency?: string, runs?: boolean, limits: {name: string, posture: string}[]}} Route
 * @typedef {{file: string, limits: Limit[], routes: Route[], tiers: string[]}} Registry
 *
 * @callback Page Fills host, and may return what to do with each new overview.
 * @param {HTMLElement} host
 * @param {URLSearchParams} query
 * @returns {Promise<((overview: Overview) => unknown) | void>}
 */

// The token lasts as long as the tab, and travels only in a header.
const TOKEN = "weir-token";
/** @type {Promise<unknown> | null} */
let signingIn = null;

/** @param {string} token @param {string} method @param {string} path @param {unknown} [body] */
async function send(token, method, path, body) {
  const headers = new Headers({ "Content-Type": "application/json", "Weir-Actor": "dashboard" });
  if (token) headers.set("Authorization", `Bearer ${token}`);
  try {
    return await fetch(`api/${path}`, { method, headers, body: JSON.stringify(body), signal: AbortSignal.timeout(20e3) });
  } catch {
    throw new Error("The gateway is not answering.");
  }
}

async function signIn() {
  const fields = [{ name: "token", label: "Admin token", attributes: { type: "password", required: "" } }];
  await ask({ title: "Sign in", text: "This gateway needs the token in its policy's admin section.", fields, verb: "Sign in", final: true },
    async ({ token }) => {
      if ((await send(token, "GET", "dashboard/overview")).status === 401) throw new Error("That is not the admin token.");
      sessionStorage.setItem(TOKEN, token);
    });
  signingIn = null;
}

/**
 * Calls the API, asking for the token if it must, and throws the gateway's own words if it refuses.
 * @param {string} method
 * @param {string} path
 * @param {unknown} [body]
 * @returns {Promise<any>}
 */
export async function api(method, path, body) {
  for (;;) {
    const token = sessionStorage.getItem(TOKEN);
    const reply = await send(token ?? "", method, path, body);
    if (reply.ok) return reply.json();
    if (reply.status !== 401) {
      const { detail = `the gateway answered ${reply.status}` } = await reply.json().catch(() => ({}));
      throw new Error(detail[0].toUpperCase() + detail.slice(1));
    }
    if (token === sessionStorage.getItem(TOKEN)) await (signingIn ??= signIn());
  }
}

/** @returns {Promise<Registry>} */
export const registry = () => api("GET", "dashboard/registry");
