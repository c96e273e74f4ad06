import { login, signIn } from "../api.js";
import { element as h, submitted } from "../dom.js";
import { forget, refreshSoon, state } from "../state.js";

/** @param {Record<string, string>} form */
function enter(form) {
  signIn(form);
  forget();
  refreshSoon();
}

export function signInPage() {
  const { authorization, channel } = login();
  const isFirstTry = state.trouble?.status === 401 && !authorization && channel === undefined;
  return h("form.card.sign-in", { onsubmit: submitted(enter) },
    h("h1", {}, "Sign in"),
    h("label", {}, "User", h("input", { name: "user", autocomplete: "username", autofocus: true })),
    h("label", {}, "Password",
      h("input", { name: "password", type: "password", autocomplete: "current-password" })),
    h("label", {}, "Channel",
      h("input", { name: "channel", placeholder: "SYSTEM.DEF.AMQP", value: channel })),
    h("p.error", { role: "alert" }, !isFirstTry && state.trouble?.text),
    h("button.solid", {}, "Sign in"));
}
