// The supervisor's messages in words for the user. What the model reads also tells it what to do next.

import { label, oneLine } from "./text.js";

// Pi lays out all that it is given at once, and the editor waits for that.
const MOST_CHARS = 12_000;
const MOST_LINES = 300;
const MOST_LISTED = 50;
const HOW_TO_READ_ON = /\n\n\[(\d+ more characters): call subagent_result [^\n]*\]$/;

const sentences = (...lines) => lines.filter(Boolean).join("\n");

/** `rest` says where the whole text can be read. */
function bounded(text, rest) {
  const shown = text.slice(0, MOST_CHARS).split("\n", MOST_LINES).join("\n");
  return shown === text ? text : `${shown}\n… ${text.length - shown.length} more characters. ${rest}`;
}

function some(names) {
  const more = names.length > MOST_LISTED ? ` and ${names.length - MOST_LISTED} more` : "";
  return names.slice(0, MOST_LISTED).map(oneLine).join(", ") + more;
}

export const errorWords = ({ code, message }) => `${code}: ${message.slice(0, MOST_CHARS)}`;

export function resultWords({ text, code, message, submitted }) {
  if (text === undefined) return errorWords({ code, message });
  if (submitted) return `Subagent ${oneLine(submitted)} is working.`;
  // A refusal's last line is advice for the model.
  return code ? text.replace(/\n[^\n]*$/, "") : text.replace(HOW_TO_READ_ON, "\n… $1");
}

export function reportWords({ name, role, outcome, error, result, changes, denied, worktree, unread_steers }) {
  return sentences(
    `Subagent ${oneLine(name)} (${oneLine(role)}): ${outcome}`,
    error && errorWords(error),
    changes.length && `It changed ${some(changes)}.`,
    denied.length && `${denied.length} of its calls were refused.`,
    unread_steers.length && `It never read ${unread_steers.length} of its steers.`,
    worktree?.path && `Its work is on branch ${worktree.branch}, and not yet in your files.`,
    bounded(result, "`callboard log` shows all of it."),
  );
}

export function treeWords({ agents, lock, holder, error }) {
  if (error) return errorWords(error);
  const isLive = ({ state }) => state === "opening" || state === "running";
  const latest = new Set(agents.toSorted((a, b) => b.updated - a.updated).slice(0, MOST_LISTED));
  const listed = agents.filter((agent) => isLive(agent) || latest.has(agent));
  const who = holder ? ` (pid ${holder.pid} on ${oneLine(holder.host)}, since ${oneLine(holder.since)})` : "";
  return sentences(
    agents.length ? "This session's subagents:" : "This session has no subagents.",
    ...listed.map(agentWords),
    agents.length > listed.length && `  and ${agents.length - listed.length} earlier ones`,
    lock === "other" && `Another window has them now${who}.`,
  );
}

function agentWords({ path, role, state, outcome, activity, spent }) {
  const doing = activity ? ` · ${oneLine(activity)}` : "";
  const cost = spent?.cost_usd ? ` · $${spent.cost_usd.toFixed(4)}` : "";
  return `  ${label(path)} (${oneLine(role)}) · ${(state === "idle" && outcome) || state}${doing}${cost}`;
}

export function answerWords(name, { state, error, text }) {
  const answer = bounded(text || "(no text)", "`callboard log` shows all of it.");
  return sentences(`${name} is ${state}.`, error && errorWords(error), answer);
}

export function diffWords(name, { changes, text }) {
  if (!changes.length) return `${name} changed nothing.`;
  return sentences(`${name} changed ${some(changes)}.`, bounded(text, "`callboard diff` shows all of it."));
}

export function undoneWords({ reverted, kept }) {
  const words = sentences(
    reverted.length && `Reverted ${some(reverted)}. Undo again to bring that back.`,
    kept.length && `Kept ${some(kept.map(({ path, why }) => `${path} (${why})`))}.`,
  );
  return words || "There is nothing to undo.";
}
