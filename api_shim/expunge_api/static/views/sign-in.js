import { h, submitting } from "../dom.js";
import { field, notice } from "../parts.js";
import { brand } from "../shell.js";

export function signIn(problem, accept) {
  return h(
    "main.sign-in",
    { key: "sign-in" },
    h(
      "form.card.form",
      { onsubmit: submitting(({ token }) => accept(token)) },
      brand(),
      h("h1", null, "Sign in"),
      h("div.problems", { role: "alert" }, problem && notice("bad", "The token was refused.", problem)),
      field("Token", h("input", { name: "token", type: "password", required: true, autocomplete: "off" })),
      h("button.primary", null, "Open the dashboard"),
      h(
        "p.muted",
        null,
        h("code", null, "expunge token --read"),
        " prints a token that can only look. A service token can also retry, cancel and upload. ",
        "The token stays in this tab until you close it or sign out.",
      ),
    ),
  );
}
