import { createRequire } from "node:module";

const js = createRequire(`${process.env.TEST_TOOLS}/`)("@eslint/js");

export default [
  js.configs.recommended,
  // tsc knows which names a browser and Node.js define.
  { rules: { "no-undef": "off", eqeqeq: "error", "no-eval": "error", "prefer-const": "error" } },
];
