// Run from the repository's root, by `make lint-scripts`.
import { readdirSync, readFileSync } from "node:fs";
import js from "@eslint/js";
import globals from "globals";

const PAGE = "hetero/views/report/static/script";
// These are older than the check. Add none.
const UNCHECKED = `
  address chart colours columns compare curves dom filter header importance keys main overview
  parallel progress source steering sweep sweeps table text timeline trial use
`;

// The page's scripts share one scope, so each may use what any of them declares at its top.
const DECLARATION = /^(?:async )?(?:function\*?|class|const|let) ([\w$]+)/gm;
const shared = readdirSync(PAGE)
  .flatMap((file) => [...readFileSync(`${PAGE}/${file}`, "utf8").matchAll(DECLARATION)])
  .map((match) => [match[1], "writable"]);

export default [
  { ignores: [".venv", "site", "outputs", ...UNCHECKED.match(/\w+/g).map((name) => `${PAGE}/${name}.js`)] },
  js.configs.recommended,
  {
    files: [`${PAGE}/*.js`],
    languageOptions: {
      sourceType: "script",
      globals: { ...globals.browser, Plotly: "readonly", ...Object.fromEntries(shared) },
    },
    rules: {
      "no-redeclare": ["error", { builtinGlobals: false }],
      "no-unused-vars": ["error", { vars: "local" }],
    },
  },
];
