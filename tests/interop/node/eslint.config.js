import js from "@eslint/js";
import globals from "globals";

const CONSOLE = "kernel/front/src/http/console/**";
const MAKERS_OF_MARKUP = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe"];

export default [
  js.configs.recommended,
  { ignores: [CONSOLE], languageOptions: { globals: globals.nodeBuiltin } },
  {
    files: [CONSOLE],
    languageOptions: { globals: globals.browser },
    rules: {
      "no-restricted-properties": ["error", ...MAKERS_OF_MARKUP.map((property) => ({ property }))],
    },
  },
];
