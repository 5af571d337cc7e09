// Loaded into the Pi of one execution. It decides nothing: it asks the worker that started this Pi.

import { Socket } from "node:net";
import { VERSION } from "@earendil-works/pi-coding-agent";
import { Channel } from "./channel.js";
import { noteMessage, registerTools, reportMessage } from "./tools.js";

const WORKER_DESCRIPTOR = 3;

export default function (pi) {
  let worker, instructions, lastRequestNote;
  let restricted = true;
  let prompted = false;

  pi.on("session_start", async () => {
    const socket = new Socket({ fd: WORKER_DESCRIPTOR });
    worker = new Channel(socket, socket, ({ type, text }) => {
      if (type === "report") pi.sendMessage(reportMessage(text), { triggerTurn: true, deliverAs: "steer" });
    });
    socket.on("close", () => worker.end({ code: "ABORTED", message: "The worker has ended." }));
    const reply = await worker.request({ type: "hello", version: VERSION });
    ({ instructions, restricted = true } = reply);
    registerTools(pi, reply.tools, (request) => worker.request(request));
  });

  pi.on("before_agent_start", async ({ systemPromptOptions }) => {
    systemPromptOptions.sections.role = instructions;
    const { text } = await worker.request({ type: "note" });
    if (text) return { message: noteMessage(text) };
  });

  pi.on("context", ({ messages }) => {
    if (lastRequestNote)
      return { messages: [...messages, { role: "user", content: lastRequestNote, timestamp: Date.now() }] };
  });

  pi.on("message_end", ({ message }) => {
    if (message.role !== "user") return;
    const callboardSource = prompted ? "steer" : "prompt";
    prompted = true;
    return { message: { ...message, callboardSource } };
  });

  // Pi's flags hide most tools that the role rules out. This holds for the rest, and for calls from other tools.
  pi.on("tool_call", async ({ toolName }) => {
    if (!restricted) return;
    const { yes } = await worker.request({ type: "may_use", tool: toolName });
    if (!yes) return { block: true, reason: `This agent's role does not allow ${toolName}.` };
  });

  pi.on("turn_start", async (_event, ctx) => {
    const { yes, note } = await worker.request({ type: "turn_start" });
    lastRequestNote = note;
    if (!yes) ctx.abort();
  });

  pi.on("turn_end", async ({ toolResults, outcome }, ctx) => {
    if (outcome !== "completed") return;
    if (!(await worker.request({ type: "turn_end", goes_on: toolResults.length > 0 })).yes) ctx.abort();
  });
}
