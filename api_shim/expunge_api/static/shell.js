// What surrounds a view: the navigation, and the states for loading, errors and a lost API.

import { h } from "./dom.js";
import { button, empty, heading, notice, text } from "./parts.js";

export const brand = () => h("span.brand", null, h("img", { src: "dashboard/icon.svg", alt: "" }), "Expunge");

export function shell(page, signOut) {
  const { view, data, error, refusal } = page;
  const problems = [
    error && loadProblem(page),
    refusal && notice("bad", refusal.lost ? "No answer came." : "That did not work.", refusal.message),
  ];
  const body = data ? view.body(data) : !error && h("div.card", { role: "status" }, empty("Loading…"));
  return [
    h("header.top", null, h("div", null, brand(), navigation(page), account(page, signOut))),
    h(
      "main",
      { key: view.title },
      h("div.problems", { role: "alert" }, problems),
      view.head?.(data) ?? heading(view.title),
      h("div.stack", { class: error && "stale" }, body),
    ),
  ];
}

function loadProblem({ error, data, loadedAt }) {
  const age = data && ` What you see is from ${loadedAt.slice(11, 19)} UTC.`;
  if (!error.lost) return notice("bad", "This could not be loaded.", error.message, age);
  return notice("bad", "Lost the API.", error.code && `${error.code}. `, "Trying again every few seconds.", age);
}

function navigation({ rights, route }) {
  const all = { "": "Overview", jobs: "Jobs", batches: "Batches", audit: "Audit", upload: "Upload" };
  const link = (name) => h("a", { href: `#/${name}`, "aria-current": name === route.section && "page" }, all[name]);
  return h("nav", { "aria-label": "Sections" }, sections(rights).map(link));
}

/** The sections that a token can use. The first is its home. */
export function sections(rights) {
  if (!rights) return [];
  return rights.user_id ? ["jobs"] : ["", "jobs", "batches", "audit", ...(rights.may_change ? ["upload"] : [])];
}

function account({ rights }, signOut) {
  const role =
    rights && (rights.user_id ? text(rights.user_id) : rights.may_change ? "Service token" : "Read-only token");
  return h("div.account", null, h("span.muted", null, role), button("Sign out", signOut));
}
