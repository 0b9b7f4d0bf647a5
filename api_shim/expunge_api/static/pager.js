// Walks a listing by its cursors, and remembers the way back.

import { h } from "./dom.js";
import { button } from "./parts.js";

export const PAGE = 50;

export class Pager {
  #cursors = [];

  constructor(page, labels = ["Newer", "Older"]) {
    Object.assign(this, { page, labels });
  }

  get cursor() {
    return this.#cursors.at(-1);
  }

  reset() {
    this.#cursors = [];
  }

  draw(next) {
    if (!next && !this.cursor) return null;
    const go = (cursors) => () => {
      this.#cursors = cursors;
      this.page.refresh();
    };
    return h(
      "div.pager",
      null,
      button(this.labels[0], go(this.#cursors.slice(0, -1)), { off: !this.cursor }),
      button(this.labels[1], go([...this.#cursors, next]), { off: !next || next === this.cursor }),
    );
  }
}
