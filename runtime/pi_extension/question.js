// A subagent's question in Pi's terminal. Pi's own dialogs clip a long text, and take the Enter at the end of a
// sentence for a yes, so they are no fit for a question that can come at any moment.

import { decodePrintableKey, matchesKey, truncateToWidth, wrapTextWithAnsi } from "@earendil-works/pi-tui";

const DEAF_FOR_MS = 400; // a key that was meant for the previous question is no answer to this one
const ROWS_AROUND_TEXT = 6;

/** Resolves with whether the user pressed Ctrl+Y, which works only once the whole text has been on screen. */
export function readAndAgree(ui, { heading, text, yes }, signal) {
  const view = (tui, theme, _keybindings, done) => {
    const shownAt = Date.now();
    let [top, page, seenUpTo, seenAtWidth, readWhole] = [0, 1, 0, 0, false];
    signal.addEventListener("abort", () => done(false));
    return {
      render(width) {
        const lines = wrapTextWithAnsi(text.replaceAll("\t", "    "), width);
        if (width !== seenAtWidth) [top, seenUpTo, seenAtWidth] = [0, 0, width];
        page = Math.max(1, tui.terminal.rows - ROWS_AROUND_TEXT);
        top = Math.max(0, Math.min(top, seenUpTo, lines.length - page));
        seenUpTo = Math.max(seenUpTo, top + page);
        readWhole ||= seenUpTo >= lines.length;
        const keys = readWhole ? `Ctrl+Y ${yes} · Esc no` : "There is more: scroll to the end (↓, PgDn) · Esc no";
        const accented = (line) => theme.fg("accent", truncateToWidth(line, width));
        const rule = accented("─".repeat(width));
        return [rule, accented(heading), ...lines.slice(top, top + page), accented(keys), rule];
      },
      handleInput(key) {
        const steps = { up: -1, down: 1, pageUp: -page, pageDown: page };
        const direction = Object.keys(steps).find((name) => matchesKey(key, name));
        const typed = decodePrintableKey(key) ?? (/\p{Cc}/u.test(key) ? "" : key);
        if (direction) top += steps[direction];
        else if (matchesKey(key, "escape") || matchesKey(key, "ctrl+c")) done(false);
        else if (matchesKey(key, "ctrl+y") && readWhole && Date.now() - shownAt >= DEAF_FOR_MS) done(true);
        else if (typed) ui.setEditorText(ui.getEditorText() + typed);
        tui.requestRender();
      },
      invalidate() {},
    };
  };
  const blocked = { kind: "permission", message: heading };
  return ui.custom(view, { overlay: true, overlayOptions: { width: "100%", anchor: "bottom-center" }, blocked });
}
