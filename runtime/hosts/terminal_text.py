"""Text from models, tools, names and files stays text on a terminal."""

import re
import sys

from ...actors.codec import encode
from ...actors.messages import AgentPath

# Control characters, marks that reorder or hide text, and the surrogates of undecodable names.
_ACTS_ON_A_TERMINAL = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff\ud800-\udfff]"
)


def inert(text: str) -> str:
    """Show each such character as its escape, so that nothing is hidden either."""
    return _ACTS_ON_A_TERMINAL.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def json_line(value: object) -> bytes:
    """JSON lets most of these characters stand as they are."""
    return _ACTS_ON_A_TERMINAL.sub(lambda found: f"\\u{ord(found[0]):04x}", encode(value).decode()).encode() + b"\n"


def one_line(text: str) -> str:
    return inert(text).replace("\n", "\\n").replace("\t", " ")


def label(path: AgentPath) -> str:
    return one_line("/".join(path)) or "root"


def tell_user(text: str) -> None:
    print(inert(text), file=sys.stderr, flush=True)
