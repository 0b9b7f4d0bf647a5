// Answers "are erasures finishing, and if not, why?" from /stats.

import { duration, exactTime, plural, storeName } from "./format.js";

// The same as the alert ExpungeJobOverdue: several times what the largest batch takes.
const OVERDUE_SECONDS = 15 * 60;

/** Gives a `tone`, a `title` and the `causes`, each with its `text` and maybe a `link` ([href, label]). */
export function diagnose(stats) {
  const unfinished = stats.jobs.queued + stats.jobs.running;
  const stoppers = [...noWorker(stats), ...storesDown(stats)];
  const delays = [...stuck(stats), ...overdue(stats)];
  const causes = [...stoppers, ...delays, ...failures(stats)];
  if (stoppers.length || stats.workers.every((worker) => worker.stuck)) {
    const waiting = unfinished ? [{ text: `${plural(unfinished, "job")} will go on once this is mended.` }] : [];
    return { tone: "bad", title: "Erasures are not finishing", causes: [...causes, ...waiting] };
  }
  if (delays.length) return { tone: "warn", title: "Erasures are delayed", causes };
  if (causes.length) return { tone: "warn", title: "Erasures are finishing, but some have failed", causes };
  const text = unfinished ? `${plural(unfinished, "job")} in progress.` : "Every job has ended.";
  return { tone: "good", title: "Erasures are finishing", causes: [{ text: `${text} All stores answer.` }] };
}

function noWorker({ workers }) {
  return workers.length ? [] : [{ text: "No worker is running. Start one with “expunge worker”." }];
}

function storesDown({ stores }) {
  return Object.entries(stores)
    .filter(([, health]) => !health.ok)
    .map(([store, { error }]) => ({
      text: `${storeName(store)} is down since ${exactTime(error.since).replace(/\.\d+/, "")}. ${error.message}`,
    }));
}

function stuck({ workers }) {
  return workers
    .filter((worker) => worker.stuck)
    .map((worker) => ({ text: `The worker on ${worker.host} is alive but gets nothing done. Restart it.` }));
}

function overdue({ oldest_unfinished_seconds: seconds, oldest_unfinished_job_id: id }) {
  if (!(seconds > OVERDUE_SECONDS)) return [];
  return [{ text: `The oldest job was accepted ${duration(seconds)} ago.`, link: [`#/jobs/${id}`, "Open it"] }];
}

function failures({ jobs: { failed } }) {
  if (!failed) return [];
  const text = `${plural(failed, "failed job")} ${failed === 1 ? "needs" : "need"} an operator.`;
  return [{ text, link: ["#/jobs?state=failed", "See failed jobs"] }];
}
