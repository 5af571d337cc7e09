// Makes a Pi window a Callboard window. It only translates: every rule is the supervisor's.

import { subagentsCommand } from "./command.js";
import { Reports } from "./reports.js";
import { renderReport, renderResult, Screen } from "./screen.js";
import { Supervisor } from "./supervisor.js";
import { noteMessage, REPORT, registerTools } from "./tools.js";
import { isBelowGitTop, trustDecision } from "./trust.js";
import { reportWords } from "./wording.js";

/** `command` starts Callboard. Pi loads the extension afresh for each session. */
export default function (pi, command) {
  const reports = new Reports(pi);
  let supervisor, screen, flags, trusted;
  let closing = false;

  pi.registerMessageRenderer(REPORT, renderReport);
  pi.registerCommand(
    "subagents",
    subagentsCommand(ask, (text, level) => screen.notify(text, level)),
  );

  pi.on("session_start", async (_event, ctx) => {
    const file = ctx.sessionManager.getSessionFile();
    screen = new Screen(ctx, () => supervisor.request({ type: "status" }));
    trusted = trustDecision(ctx);
    flags = [`--cwd=${ctx.cwd}`, "--host-engine=pi"];
    if (file) flags.push(`--session=${file}`, `--session-id=${ctx.sessionManager.getSessionId()}`);
    if (trusted && !isBelowGitTop(ctx.cwd)) flags.push("--trust");
    if (!ctx.hasUI) flags.push("--unattended");
    // Without a saved session no window opens, and each call gets that refusal. A throwaway one can list the tools.
    open(file ? flags : [...flags, "--throwaway"]);
    const { tools, code, message } = await supervisor.request({ type: "list_tools" });
    if (!file) await supervisor.close();
    if (tools) registerTools(pi, tools, call, renderResult);
    else screen.notify(`There are no subagents until this is mended and Pi is reloaded. ${code}: ${message}`, "error");
  });

  pi.on("before_agent_start", async () => {
    const text = await news();
    if (text) return { message: noteMessage(text) };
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

  function ask(request, signal) {
    if (supervisor.ended && !closing) open(flags);
    return supervisor.request(request, signal);
  }

  function call(request, signal, { model, thinkingLevel }) {
    const agent = { engine: "pi", model: model && `${model.provider}/${model.id}`, thinking: thinkingLevel, trusted };
    return ask({ ...request, agent }, signal);
  }

  async function news() {
    return supervisor && (await supervisor.request({ type: "read_news" })).text;
  }

  function hear(message) {
    if (closing) return;
    switch (message.type) {
      case "tool_result":
        if (message.submitted !== null) reports.expect(true);
        break;
      case "finished":
        return reports.expect(false);
      case "report": {
        const { name, role, outcome, error, history, usage } = message;
        reports.deliver(message.text, { name, role, outcome, error, history, usage, shown: reportWords(message) });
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
    const value = await screen.show(dialog);
    if (value !== undefined) await supervisor.request({ type: "respond", dialog: dialog.dialog, value });
  }

  async function died(cause) {
    screen.clear();
    screen.notify(`${cause} It starts again at the next call.`, "error");
    if (!reports.expected) return;
    // The model was told to wait for reports. Another supervisor can say what became of them once the lock is free.
    open(flags);
    for (let tries = 0; tries < 100 && (await supervisor.request({ type: "status" })).lock === "other"; tries++) {
      await new Promise((resolve) => setTimeout(resolve, 100));
    }
    if (!closing) reports.deliver(`[subagent report] ${cause}\n${(await news()) ?? ""}`, { shown: cause });
    reports.expect(false);
  }
}
