"""The extension that runs inside Pi: `window.js` in the user's own, and `subagent.js` in a subagent's."""

from pathlib import Path

FOLDER = Path(__file__).parent
