// Picks the view for the address and the token, and draws it.

import { get, token } from "./api.js";
import { render } from "./dom.js";
import { Page } from "./page.js";
import { empty } from "./parts.js";
import { sections, shell } from "./shell.js";
import { audit } from "./views/audit.js";
import { batch } from "./views/batch.js";
import { batches } from "./views/batches.js";
import { job } from "./views/job.js";
import { jobs } from "./views/jobs.js";
import { overview } from "./views/overview.js";
import { signIn } from "./views/sign-in.js";
import { upload } from "./views/upload.js";

const LISTS = { "": overview, jobs, batches, audit, upload };
const DETAILS = { jobs: job, batches: batch };
const root = document.getElementById("app");
let page = null;
let rights = null;

function currentRoute() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  const [section, id] = path.split("/");
  // Ids hold nothing else, and a link from elsewhere must not steer a request to another route.
  return { section, id: id?.replace(/[^\w-]/g, "_"), query: Object.fromEntries(new URLSearchParams(query)) };
}

/** Stands in for the view until the API has said what the token may do. */
function connecting() {
  const load = async () => {
    rights = await get("whoami");
    open();
  };
  return { title: "Connecting", load, body: () => empty("Loading…") };
}

function open() {
  const before = page?.view.title;
  page?.close();
  if (!token.get()) return askForToken();
  const route = currentRoute();
  if (rights && !sections(rights).includes(route.section)) return location.replace(`#/${sections(rights)[0]}`);
  const view = rights ? (route.id && DETAILS[route.section]) || LISTS[route.section] : connecting;
  page = new Page(view, route, rights, draw);
  document.title = `${page.view.title} · Expunge`;
  page.reload();
  if (page.view.title !== before) {
    scrollTo(0, 0);
    root.querySelector("h1").focus({ preventScroll: true });
  }
}

function draw() {
  if (!page) return;
  if (page.error?.status === 401) askForToken(page.error.message);
  else render(root, shell(page, signOut));
}

function askForToken(problem) {
  page?.close();
  page = rights = null;
  token.forget();
  document.title = "Sign in · Expunge";
  render(root, [signIn(problem, accept)]);
  root.querySelector("input").focus();
}

function accept(typed) {
  if (!/^[!-~]+$/.test(typed)) return askForToken("A token has no spaces, and only ASCII characters.");
  token.set(typed);
  open();
}

/** Reloading also drops the searches and the file that the views remember. */
function signOut() {
  token.forget();
  location.reload();
}

addEventListener("hashchange", open);
document.addEventListener("visibilitychange", () => document.hidden || page?.refresh());
open();
