// What the user sees of Callboard in Pi: reports, progress, dialogs and notices.

import { Text } from "@earendil-works/pi-tui";
import { readAndAgree } from "./question.js";
import { inert, label, oneLine } from "./text.js";

const REDRAW_MS = 100;
const COLLAPSED_LINES = 9;

export function renderReport({ content, details }, { expanded, outputPad }, theme) {
  const [head, ...lines] = folded(details?.shown ?? content, expanded, theme);
  return new Text([theme.fg("accent", head), ...lines].join("\n"), outputPad, 0);
}

export function renderResult({ content, details }, { expanded }, theme) {
  const lines = folded(details?.shown ?? content[0]?.text ?? "", expanded, theme);
  return new Text(theme.fg(details?.code ? "error" : "toolOutput", lines.join("\n")), 0, 0);
}

function folded(text, expanded, theme) {
  const lines = inert(text).split("\n");
  const hidden = expanded ? 0 : lines.splice(COLLAPSED_LINES).length;
  return hidden ? [...lines, theme.fg("dim", `… ${hidden} more lines`)] : lines;
}

export class Screen {
  #ctx;
  #status;
  #progress = new Map();
  #redraw;
  #dialog;

  /** `status` resolves with the window's tree. */
  constructor(ctx, status) {
    this.#ctx = ctx;
    this.#status = status;
  }

  notify(text, level) {
    const message = `Callboard: ${inert(text)}`;
    if (this.#ctx.hasUI) this.#ctx.ui.notify(message, level);
    else console.error(message);
  }

  /** Resolves with the user's answer, or with `undefined` if the dialog was withdrawn. */
  async show({ path, kind, title, options }) {
    this.#dialog = new AbortController();
    const { signal } = this.#dialog;
    const { ui, mode } = this.#ctx;
    const [heading, text] = [`Subagent ${label(path)} asks`, inert(title)];
    const shown = options.map(oneLine);
    const inTerminal = mode === "tui";
    const asked = `${heading}: ${inTerminal ? text.split("\n")[0].slice(0, 200) : text}`;
    const yes = kind === "confirm" ? "yes" : "answer";
    let value;
    if (inTerminal && !(await readAndAgree(ui, { heading, text, yes }, signal))) value = null;
    else if (kind === "confirm") value = inTerminal || (await ui.confirm(heading, text, { signal }));
    else if (kind === "input") value = await ui.input(asked, undefined, { signal });
    else value = options[shown.indexOf(await ui.select(asked, shown, { signal }))];
    return signal.aborted ? undefined : (value ?? null);
  }

  withdraw() {
    this.#dialog?.abort();
  }

  progress(event) {
    this.#progress.set(JSON.stringify(event.path), event);
    this.#redraw ??= setTimeout(() => this.#refresh(), REDRAW_MS);
  }

  /** A subagent of the root has ended, and so have its descendants. */
  reported(name) {
    this.#forget(({ path }) => path[0] === name);
  }

  clear() {
    clearTimeout(this.#redraw);
    this.#redraw = undefined;
    this.withdraw();
    this.#forget(() => true);
  }

  async #refresh() {
    this.#redraw = undefined;
    let ended = () => false;
    // No event tells the window that a nested subagent has ended, but its parent then makes progress.
    if ([...this.#progress.values()].some(({ path }) => path.length > 1)) {
      const { agents = [] } = await this.#status();
      const over = new Set(agents.filter(({ pid }) => pid === null).map(({ path }) => JSON.stringify(path)));
      ended = ({ path }) => over.has(JSON.stringify(path));
    }
    if (this.#progress.size) this.#forget(ended);
  }

  #forget(which) {
    for (const [key, event] of this.#progress) if (which(event)) this.#progress.delete(key);
    const lines = [...this.#progress.values()]
      .map(({ path, turns, activity }) => `${label(path)} · turn ${turns} · ${oneLine(activity)}`)
      .sort();
    if (this.#ctx.hasUI) this.#ctx.ui.setWidget("callboard", lines.length ? lines : undefined);
  }
}
