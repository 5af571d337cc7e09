// Brings reports to the window's model. Esc empties Pi's steering queue, so they never go through that: during a run
// Pi is given them as plain messages, which it saves when the turn ends, however it ends.

import { REPORT, reportMessage } from "./tools.js";

const RETRY_MS = 100;

export class Reports {
  /** The names of the subagents that owe one. */
  owed = new Set();
  #pi;
  #ctx;
  #held = [];
  #retry;
  #inRun = false;
  #counts = { sent: 0, saved: 0, seen: 0 };
  #arrived = () => {};

  constructor(pi) {
    this.#pi = pi;
    const counts = this.#counts;
    pi.on("session_start", (_event, ctx) => void (this.#ctx = ctx));
    pi.on("agent_start", () => {
      this.#inRun = true;
      this.#send();
    });
    pi.on("message_start", ({ message }) => {
      if (message.role === "assistant") counts.seen = counts.saved;
      else if (message.customType === REPORT) counts.saved++;
    });
    pi.on("agent_before_settle", async ({ outcome }, ctx) => {
      // Without a screen, Pi exits as soon as it has settled.
      if (outcome === "completed" && !ctx.hasUI && this.owed.size && counts.seen >= counts.sent) {
        await new Promise((resolve) => (this.#arrived = resolve));
      }
      if (outcome === "completed" && counts.seen < counts.sent) return { continue: true };
      this.#inRun = false;
    });
    pi.on("agent_settled", () => {
      this.#inRun = false;
      counts.sent = counts.seen = counts.saved;
    });
  }

  deliver(text, details) {
    this.#held.push(reportMessage(text, details));
    this.#send();
    this.#arrived();
  }

  close() {
    clearTimeout(this.#retry);
    this.owed.clear();
    this.#held = [];
    this.#arrived();
  }

  #send() {
    clearTimeout(this.#retry);
    if (!this.#held.length) return;
    if (!this.#inRun && !this.#ctx.isIdle()) {
      // A run is starting or ending, or Pi is compacting. Not all of those announce their end.
      this.#retry = setTimeout(() => this.#send(), RETRY_MS);
      return;
    }
    while (this.#held.length) {
      const message = this.#held.shift();
      this.#counts.sent++;
      this.#pi.sendMessage(message, { triggerTurn: !this.#inRun && !this.#held.length });
    }
  }
}
