import { get } from "../api.js";
import { endingsChart } from "../charts.js";
import { diagnose } from "../diagnosis.js";
import { h } from "../dom.js";
import { STATES, capital, duration, number, storeName } from "../format.js";
import { badge, card, empty, heading, jobTable, jobsHref, text } from "../parts.js";
import { batchTable } from "./batches.js";

const FEW = 5;

export function overview() {
  return { title: "Overview", head: () => h("div.unseen", null, heading("Overview")), load, body };
}

async function load() {
  const [stats, failed, latest, { batches }] = await Promise.all([
    get("stats"),
    get("jobs", { state: "failed", limit: FEW }),
    get("jobs", { limit: FEW }),
    get("batches", { limit: 20 }),
  ]);
  return { stats, failed: failed.jobs, latest: latest.jobs, running: batches.filter((batch) => !batch.done) };
}

function body({ stats, failed, latest, running }) {
  const all = (href) => h("a", { href }, "See all");
  return [
    verdict(diagnose(stats)),
    h(
      "div.tiles",
      null,
      STATES.map((state) => stateTile(state, stats.jobs[state])),
      oldestTile(stats),
    ),
    h(
      "div.split",
      null,
      card("Jobs ended per minute", "Last hour, UTC", endingsChart(stats.ended_by_minute)),
      h(
        "div.stack",
        null,
        card("Stores", "As the workers see them", stores(stats)),
        card("Workers", null, workers(stats)),
      ),
    ),
    failed.length > 0 && card("Failed jobs", all(jobsHref({ state: "failed" })), jobTable(failed)),
    running.length > 0 && card("Batches in progress", all("#/batches"), batchTable(running)),
    card("Latest jobs", all("#/jobs"), latest.length ? jobTable(latest) : empty("No job has been submitted yet.")),
  ];
}

function verdict({ tone, title, causes }) {
  const cause = ({ text, link }) => h("li", null, text, " ", link && h("a", { href: link[0] }, link[1]));
  // Only the title is announced: the causes hold numbers that change with every refresh.
  return h(
    "section.verdict",
    { class: tone },
    h("h2", { "aria-live": "polite" }, title),
    h("ul", null, causes.map(cause)),
  );
}

function tile(label, value, href, look) {
  return h(href ? "a.tile" : "div.tile", { href, class: look }, h("span", null, label), " ", h("b", null, value));
}

function stateTile(state, count) {
  return tile(capital(state), number(count), jobsHref({ state }), count ? state : "muted");
}

function oldestTile({ oldest_unfinished_job_id: id, oldest_unfinished_seconds: seconds }) {
  return tile("Oldest unfinished", id ? duration(seconds) : "None", id && `#/jobs/${id}`, !id && "muted");
}

function stores(stats) {
  const row = ([store, { ok, error }]) =>
    h(
      "li",
      { key: store },
      storeName(store),
      " ",
      h("code.cause", null, error?.code),
      ok ? badge("good", "Up") : badge("bad", "Down"),
    );
  const rows = Object.entries(stats.stores).map(row);
  return rows.length ? h("ul.rows", null, rows) : empty("Unknown, since no worker is running.");
}

function workers(stats) {
  const row = ({ name, host, busy, processes, stuck }) =>
    h(
      "li",
      { key: name, title: name },
      text(host),
      h("span.muted", null, `${Math.min(busy, processes)} of ${processes} processes busy`),
      stuck ? badge("bad", "Stuck") : badge("good", "Live"),
    );
  return stats.workers.length ? h("ul.rows", null, stats.workers.map(row)) : empty("No worker is running.");
}
