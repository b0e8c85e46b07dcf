// For the scripts of web pages: see fuzz/lint.
"use strict";

const js = require("@eslint/js");
const globals = require("globals");

module.exports = [
  js.configs.recommended,
  {
    languageOptions: { sourceType: "script", globals: globals.browser },
    rules: {
      // A page's scripts share their top-level names. tsc, which sees them all, finds undefined ones.
      "no-undef": "off",
      "no-unused-vars": ["error", { vars: "local" }],
      eqeqeq: "error",
      "no-eval": "error",
      "prefer-const": "error",
    },
  },
];
