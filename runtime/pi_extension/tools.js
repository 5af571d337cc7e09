// Callboard's tools and reports, in the shapes that Pi takes.

export const REPORT = "subagent-report";

export function noteMessage(text) {
  return { customType: "callboard-note", content: text, display: false };
}

export function reportMessage(text, details) {
  return { customType: REPORT, content: text, display: true, details };
}

/** `call` passes a `call_tool` request on, and resolves with its reply. */
export function registerTools(pi, definitions, call) {
  for (const { name, description, parameters } of definitions) {
    pi.registerTool({
      name,
      label: name,
      description,
      parameters,
      async execute(_id, given, signal, _onUpdate, ctx) {
        const request = { type: "call_tool", tool: name, arguments: given };
        const { text, code, message, failed, terminate } = await call(request, signal, ctx);
        if (failed) throw new Error(text);
        return { content: [{ type: "text", text: text ?? `${code}: ${message}` }], details: { code }, terminate };
      },
    });
  }
}
