// Run from the repository's root, by "npm run lint".
import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  {
    languageOptions: { globals: { ...globals.browser, ...globals.node } },
    rules: { eqeqeq: ["error", "smart"], "no-var": "error", "prefer-const": "error" },
  },
  {
    // What ships runs in a browser, and never turns text into markup or code.
    files: ["js/**", "gateway/**"].map((folder) => `${folder}/*.js`),
    rules: {
      "no-eval": "error",
      "no-new-func": "error",
      "no-restricted-globals": ["error", "process", "Buffer", "require", "DOMParser"],
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe", "srcdoc"].map((property) => ({ property })),
      ],
    },
  },
];
