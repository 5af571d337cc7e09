// What the user sees of Callboard in Pi: reports, progress, dialogs and notices.

import { Text } from "@earendil-works/pi-tui";
import { readAndAgree } from "./question.js";

const REDRAW_MS = 100;
const COLLAPSED_LINES = 8;
// Control characters, and marks that reorder or hide text.
const ACTS_ON_A_TERMINAL = /[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff]/g;

const escaped = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
const inert = (text) => text.replaceAll("\r\n", "\n").replace(ACTS_ON_A_TERMINAL, escaped);
const oneLine = (text) => inert(text).replaceAll("\n", "\\n");
const label = (path) => oneLine(path.join("/"));

export function renderReport({ content }, { expanded, outputPad }, theme) {
  const [head, ...lines] = inert(content).split("\n");
  const hidden = expanded ? 0 : lines.splice(COLLAPSED_LINES).length;
  if (hidden) lines.push(theme.fg("dim", `… ${hidden} more lines`));
  return new Text([theme.fg("accent", head), ...lines].join("\n"), outputPad, 0);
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
    const { signal } = (this.#dialog = new AbortController());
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
