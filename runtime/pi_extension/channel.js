// JSON Lines to and from Callboard: requests whose replies repeat their ids, and events.

const wellFormed = (_key, value) => (typeof value === "string" ? value.toWellFormed() : value);

export class Channel {
  #output;
  #waiting = new Map();
  #lastId = 0;
  #ended;

  /** `hear` gets every message, replies too, in the order in which they were sent. */
  constructor(input, output, hear) {
    this.#output = output;
    output.on("error", () => {}); // the other side is gone, and its owner calls `end`
    let unfinished = "";
    input.setEncoding("utf8").on("data", (chunk) => {
      const lines = chunk.split("\n"); // readline would also split at U+2028, which JSON strings may hold
      lines[0] = unfinished + lines[0];
      unfinished = lines.pop();
      for (const line of lines) {
        const message = parse(line);
        hear(message);
        this.#waiting.get(message.id)?.(message);
        this.#waiting.delete(message.id);
      }
    });
  }

  /** Resolves with the reply. If `signal` aborts first, the request is cancelled, and is still answered. */
  async request(request, signal) {
    if (this.#ended) return this.#ended;
    const id = ++this.#lastId;
    const reply = new Promise((resolve) => this.#waiting.set(id, resolve));
    const cancel = () => this.request({ type: "cancel", request: id });
    this.#output.write(`${JSON.stringify({ ...request, id }, wellFormed)}\n`);
    if (signal?.aborted) cancel();
    signal?.addEventListener("abort", cancel);
    return reply.finally(() => signal?.removeEventListener("abort", cancel));
  }

  /** Answers every request, now and later, with this refusal. */
  end(refusal) {
    this.#ended = refusal;
    for (const resolve of this.#waiting.values()) resolve(refusal);
    this.#waiting.clear();
  }
}

function parse(line) {
  try {
    return { ...JSON.parse(line) };
  } catch {
    return { type: "notice", message: `Unreadable output: ${line.slice(0, 200)}` };
  }
}
