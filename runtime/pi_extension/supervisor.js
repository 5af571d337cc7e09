// One `callboard serve` process.

import { spawn } from "node:child_process";
import { realpathSync } from "node:fs";
import { sep } from "node:path";
import { getPackageDir } from "@earendil-works/pi-coding-agent";
import { Channel } from "./channel.js";

export class Supervisor {
  ended = false;
  #closing = false;
  #process;
  #channel;
  #gone;

  /** `hear` gets its messages. `died` gets the cause, unless it was closed or refused to open. */
  constructor([program, ...words], flags, hear, died) {
    const child = spawn(program, [...words, "serve", ...flags], { env: { ...thisPi(), ...process.env } });
    let refusal, ready;
    let complaints = "";
    this.#process = child;
    this.#channel = new Channel(child.stdout, child.stdin, (message) => {
      ready ||= message.type === "ready";
      if (!ready && message.type === "refused") refusal = message;
      else hear(message);
    });
    child.stderr.setEncoding("utf8").on("data", (text) => (complaints = (complaints + text).slice(-500)));
    this.#gone = new Promise((resolve) => {
      child.on("error", (error) => resolve(`could not be started (${error.message})`));
      child.on("exit", (status, signal) => {
        const cause = signal ? `was killed by ${signal}` : `exited with status ${status}`;
        // Its last lines may still be on their way. Its standard error lasts until its workers have gone too.
        if (child.stdout.readableEnded) resolve(cause);
        else child.stdout.on("close", () => resolve(cause));
      });
    }).then((cause) => {
      const message = `Callboard's supervisor ${cause}. ${complaints}`.trim();
      this.ended = true;
      this.#channel.end(refusal ?? { type: "refused", code: "INTERNAL_ERROR", message });
      if (!refusal && !this.#closing) died(message);
    });
  }

  request(request, signal) {
    return this.#channel.request(request, signal);
  }

  /** Resolves when its subagents are stopped and saved, and the lock is free. */
  close() {
    this.#closing = true;
    this.#process.stdin.end();
    return this.#gone;
  }
}

/** Subagents run in the very Pi and Node that run this window, unless another program has embedded Pi. */
function thisPi() {
  try {
    const script = realpathSync(process.argv[1]);
    if (!script.startsWith(realpathSync(getPackageDir()) + sep)) return {};
    const quoted = [process.execPath, script].map((word) => `'${word.replaceAll("'", "'\\''")}'`);
    return { CALLBOARD_PI: quoted.join(" ") };
  } catch {
    return {};
  }
}
