"""`callboard install pi` and `uninstall`: one small file among Pi's extensions, which loads Callboard's own."""

import json
import os
import sys
from pathlib import Path

from ...actors.errors import RefusedError
from ...actors.worker_messages import INSIDE_WORKER
from ..engines.pi.program import check_installation
from ..pi_extension import FOLDER
from ..store.files import make_folder, naming, replace_durably
from .terminal_text import one_line

_TEMPLATE = FOLDER / "loader.js"


def install() -> None:
    check_installation(os.environ)
    loader = _own_loader()
    installed = {
        "command": [sys.executable, "-P", "-m", "callboard.runtime"],
        "extension": str(FOLDER / "window.js"),
        "loader": str(loader),
        "insideWorker": INSIDE_WORKER,
    }
    with naming(loader):
        make_folder(loader.parent)
    replace_durably(loader, _TEMPLATE.read_bytes().replace(b"__INSTALLED__", json.dumps(installed, indent=2).encode()))
    print(f"Installed {one_line(str(loader))}. Start Pi, or type /reload in one that is open.")


def uninstall() -> None:
    loader = _own_loader()
    if not loader.exists():
        print(f"There is no {one_line(str(loader))}, so there is nothing to remove.")
        return
    with naming(loader):
        loader.unlink()
    print(f"Removed {one_line(str(loader))}. Saved subagents stay.")


def _own_loader() -> Path:
    """Where the loader goes. A file of the user's that has its name is neither replaced nor removed."""
    agent_folder = os.path.expanduser(os.environ.get("PI_CODING_AGENT_DIR") or "~/.pi/agent")
    loader = Path(os.path.abspath(agent_folder), "extensions", "callboard.js")
    signature = _TEMPLATE.read_bytes().partition(b",")[0]
    with naming(loader):
        if os.path.lexists(loader) and not loader.read_bytes().startswith(signature):
            raise RefusedError("INVALID_CONFIG", f"{loader} was not written by Callboard. Move it away first.")
    return loader
