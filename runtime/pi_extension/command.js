// `/subagents`: the user's own way to the tree, which involves no model.

import { oneLine } from "./text.js";
import { answerWords, diffWords, errorWords, treeWords, undoneWords } from "./wording.js";

const ACTIONS = new Map([
  ["read", { type: "result", description: "Show its latest answer", words: answerWords }],
  ["diff", { type: "diff", description: "Show what it changed", words: diffWords }],
  ["stop", { type: "stop", description: "Stop it and its own subagents", words: (name) => `Stopping ${name}.` }],
  ["undo", { type: "undo", description: "Revert what it changed", words: (_name, reply) => undoneWords(reply) }],
]);
const USAGE = [...ACTIONS].map(([verb, { description }]) => `  /subagents ${verb} NAME · ${description}`).join("\n");

/** `ask` resolves with the supervisor's reply, and `tell` shows the user a text. */
export function subagentsCommand(ask, tell) {
  async function children() {
    const { agents = [] } = await ask({ type: "status" });
    return agents.filter(({ path }) => path.length === 1).map(({ path }) => path[0]);
  }

  async function show(request, words) {
    const reply = await ask(request);
    if (reply.type === "refused") tell(errorWords(reply), "error");
    else tell(words(reply), "info");
  }

  return {
    description: "List the subagents, or read, diff, stop or undo one",

    async handler(typed) {
      const [verb, shown] = verbAndName(typed.trim());
      if (!verb || verb === "list") return show({ type: "status" }, treeWords);
      const action = ACTIONS.get(verb);
      if (!action || !shown) return tell(`/subagents lists the subagents. For one of them:\n${USAGE}`, "warning");
      // A name that cannot be typed is given as the list shows it.
      const names = await children();
      const name = names.includes(shown) ? shown : (names.find((each) => oneLine(each) === shown) ?? shown);
      return show({ type: action.type, name }, (reply) => action.words(shown, reply));
    },

    async getArgumentCompletions(typed) {
      const [verb] = verbAndName(typed);
      const offers = ACTIONS.has(verb)
        ? (await children()).map(oneLine).map((name) => ({ value: `${verb} ${name}`, label: name }))
        : [...ACTIONS].map(([label, { description }]) => ({ value: `${label} `, label, description }));
      // With nothing left to add, Enter must send the command instead of picking from a list.
      return offers.some(({ value }) => value === typed) ? null : offers.filter(({ value }) => value.startsWith(typed));
    },
  };
}

function verbAndName(typed) {
  return /^(\S*)\s*(.*)$/s.exec(typed).slice(1);
}
