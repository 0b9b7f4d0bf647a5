// Keeps one view's data fresh. A view is { title, head?(data), load(), body(data) }.

import { ApiError } from "./api.js";

const REFRESH_MS = 2000;
const BUSY_REFRESH_MS = 500;

export class Page {
  data = null;
  error = null; // of the latest load
  refusal = null; // of the latest action
  acting = false;
  loadedAt = null;
  #turn = 0;
  #timer = null;
  closed = false;

  /** `makeView` gets this page, and `draw` is called whenever there is something new to show. */
  constructor(makeView, route, rights, draw) {
    Object.assign(this, { route, rights, draw });
    this.view = makeView(this);
  }

  async refresh() {
    if (this.closed) return;
    clearTimeout(this.#timer);
    const turn = ++this.#turn;
    let outcome;
    try {
      outcome = { data: await this.view.load(), error: null, loadedAt: new Date().toISOString() };
    } catch (error) {
      if (!(error instanceof ApiError)) reportError(error);
      outcome = { error };
    }
    if (turn !== this.#turn) return; // a later load has overtaken this one
    Object.assign(this, outcome);
    const ms = !this.error && this.view.busy?.(this.data) ? BUSY_REFRESH_MS : REFRESH_MS;
    this.#timer = setTimeout(() => document.hidden || this.refresh(), ms);
    this.draw();
  }

  /** Loads afresh, without showing the old data under a new question. */
  reload() {
    this.data = this.error = null;
    this.draw();
    return this.refresh();
  }

  /** Runs one action at a time, and shows why if it did not work. */
  async act(action) {
    if (this.acting) return;
    Object.assign(this, { acting: true, refusal: null });
    this.draw();
    try {
      await action();
    } catch (error) {
      this.refusal = error;
    }
    await this.refresh();
    this.acting = false;
    this.draw();
  }

  close() {
    this.closed = true;
    this.#turn++;
    clearTimeout(this.#timer);
  }
}
