// Callboard's tools and reports, in the shapes that Pi takes.

import { resultWords } from "./wording.js";

export const REPORT = "subagent-report";

export function noteMessage(text) {
  return { customType: "callboard-note", content: text, display: false };
}

export function reportMessage(text, details) {
  return { customType: REPORT, content: text, display: true, details };
}

/** `call` passes a `call_tool` request on, and resolves with its reply. */
export function registerTools(pi, definitions, call, renderResult) {
  for (const { name, description, parameters } of definitions) {
    pi.registerTool({
      name,
      label: name,
      description,
      parameters,
      renderResult,
      async execute(_id, given, signal, _onUpdate, ctx) {
        const request = { type: "call_tool", tool: name, arguments: given };
        const reply = await call(request, signal, ctx);
        const { text, code, message, failed, terminate } = reply;
        if (failed) throw new Error(text);
        const details = { code, shown: renderResult && resultWords(reply) };
        return { content: [{ type: "text", text: text ?? `${code}: ${message}` }], details, terminate };
      },
    });
  }
}
