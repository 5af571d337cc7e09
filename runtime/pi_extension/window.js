// Makes a Pi window a Callboard window. It only translates: every rule is the supervisor's.

import { Reports } from "./reports.js";
import { renderReport, Screen } from "./screen.js";
import { Supervisor } from "./supervisor.js";
import { REPORT, registerTools } from "./tools.js";
import { isBelowGitTop, trustDecision } from "./trust.js";

/** `command` starts Callboard. Pi loads the extension afresh for each session. */
export default function (pi, command) {
  const reports = new Reports(pi);
  let supervisor, screen, flags, trusted;
  let closing = false;

  pi.registerMessageRenderer(REPORT, renderReport);

  pi.on("session_start", async (_event, ctx) => {
    const file = ctx.sessionManager.getSessionFile();
    screen = new Screen(ctx, () => supervisor.ask({ type: "status" }));
    trusted = trustDecision(ctx);
    flags = [`--cwd=${ctx.cwd}`, "--host-engine=pi"];
    if (file) flags.push(`--session=${file}`, `--session-id=${ctx.sessionManager.getSessionId()}`);
    if (trusted && !isBelowGitTop(ctx.cwd)) flags.push("--trust");
    if (!ctx.hasUI) flags.push("--unattended");
    // Without a saved session no window opens, and each call gets that refusal. A throwaway one can list the tools.
    open(file ? flags : [...flags, "--throwaway"]);
    const { tools, code, message } = await supervisor.ask({ type: "list_tools" });
    if (!file) await supervisor.close();
    if (tools) registerTools(pi, tools, call);
    else screen.notify(`There are no subagents until this is mended and Pi is reloaded. ${code}: ${message}`, "error");
  });

  pi.on("session_shutdown", async () => {
    closing = true;
    reports.close();
    screen?.clear();
    await supervisor?.close();
  });

  function open(withFlags) {
    supervisor = new Supervisor(command, withFlags, hear, died);
  }

  function call(request, signal, { model, thinkingLevel }) {
    if (supervisor.ended && !closing) open(flags);
    const agent = { engine: "pi", model: model && `${model.provider}/${model.id}`, thinking: thinkingLevel, trusted };
    return supervisor.ask({ ...request, agent }, signal);
  }

  function hear(message) {
    if (closing) return;
    switch (message.type) {
      case "tool_result":
        if (message.submitted !== null) reports.owed.add(message.submitted);
        break;
      case "report": {
        const { name, role, outcome, error, history, usage } = message;
        reports.owed.delete(name);
        reports.deliver(message.text, { name, role, outcome, error, history, usage });
        screen.reported(name);
        break;
      }
      case "progress":
        return screen.progress(message);
      case "dialog":
        return void answer(message);
      case "withdrawn":
        return screen.withdraw();
      case "notice":
        return screen.notify(message.message, "warning");
    }
  }

  async function answer(dialog) {
    const value = await screen.ask(dialog);
    if (value !== undefined) await supervisor.ask({ type: "respond", dialog: dialog.dialog, value });
  }

  function died(cause) {
    const lost = [...reports.owed];
    reports.owed.clear();
    screen.clear();
    screen.notify(`${cause} It starts again at the next call.`, "error");
    if (!lost.length) return;
    // The model was told to wait for their reports.
    const next = "subagent_result shows how far each got, and ask_subagent has it go on.";
    reports.deliver(`[subagent report] ${cause}\nThese were interrupted: ${JSON.stringify(lost)}. ${next}`, { lost });
  }
}
