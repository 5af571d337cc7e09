// Text from models and files, made harmless for a terminal.

// Control characters, and marks that reorder or hide text.
// biome-ignore lint/suspicious/noControlCharactersInRegex: finding them is its job
const ACTS_ON_A_TERMINAL = /[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff]/g;

const escaped = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
export const inert = (text) => text.replaceAll("\r\n", "\n").replace(ACTS_ON_A_TERMINAL, escaped);
export const oneLine = (text) => inert(text).replaceAll("\n", "\\n");
export const label = (path) => oneLine(path.join("/"));
