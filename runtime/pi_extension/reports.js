// Brings reports to the window's model. Esc empties Pi's steering queue, so they never go through that: during a run
// Pi is given them as plain messages, which it saves when the turn ends, however it ends.

import { REPORT, reportMessage } from "./tools.js";

const RETRY_MS = 100;

export class Reports {
  expected = false;
  #pi;
  #ctx;
  #held = [];
  #retry;
  #inRun = false;
  #endWait = () => {};

  constructor(pi) {
    this.#pi = pi;
    pi.on("session_start", (_event, ctx) => {
      this.#ctx = ctx;
    });
    pi.on("agent_start", () => {
      this.#inRun = true;
      this.#send();
    });
    pi.on("agent_before_settle", async ({ outcome, context }, ctx) => {
      if (outcome === "completed") {
        if (hasUnansweredReport(context)) return { continue: true };
        // Without a screen, Pi exits as soon as it has settled.
        if (!ctx.hasUI && this.expected && (await new Promise((resolve) => (this.#endWait = resolve)))) {
          return { continue: true };
        }
      }
      this.#inRun = false;
    });
    pi.on("agent_settled", () => {
      this.#inRun = false;
    });
  }

  deliver(text, details) {
    this.#held.push(reportMessage(text, details));
    this.#send();
    this.#endWait(true);
  }

  /** From a submission until the supervisor says that it has finished. */
  expect(more) {
    this.expected = more;
    if (!more) this.#endWait(false);
  }

  close() {
    clearTimeout(this.#retry);
    this.#held = [];
    this.expect(false);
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
      this.#pi.sendMessage(message, { triggerTurn: !this.#inRun && !this.#held.length });
    }
  }
}

function hasUnansweredReport({ contextMessages, pendingMessages }) {
  const sinceReply = contextMessages.slice(contextMessages.findLastIndex(({ role }) => role === "assistant") + 1);
  return [...sinceReply, ...pendingMessages].some(({ customType }) => customType === REPORT);
}
