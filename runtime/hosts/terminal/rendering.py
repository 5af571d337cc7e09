"""Text from models, tools and files, made into what the screen draws. It is never read as markup."""

import re

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from textual.content import Content
from textual.widget import Widget
from textual.widgets import Markdown, Static

from ..terminal_text import inert

MOST_MARKDOWN_LINES = 150
"""Each block of Markdown is a widget. Beyond this, plain text is much quicker to draw."""
_MOST_CHARS = 20_000
_CODE_LIKE = re.compile(r"_+|(?<=\w)\*(?=\w)")


def plain(text: str, style: str = "") -> Content:
    if len(text) > _MOST_CHARS:
        text = f"{text[:_MOST_CHARS]}\n… {len(text) - _MOST_CHARS:,} more characters: see `callboard log --whole`"
    return Content.styled(inert(text).expandtabs(4), style) if style else Content(inert(text).expandtabs(4))


def _parser() -> MarkdownIt:
    """Formatting only. HTML, links, images and entities could hide text or bring back what `inert` took out."""
    parser = MarkdownIt("js-default").disable(["link", "image", "autolink", "reference", "entity"])
    parser.inline.ruler.before("emphasis", "code_like", _keep_code_like)
    return parser


def _keep_code_like(state: StateInline, silent: bool) -> bool:
    """`__init__.py` and `2*3*4` are not emphasis."""
    found = _CODE_LIKE.match(state.src, state.pos)
    if found:
        state.pending += "" if silent else found[0]
        state.pos = found.end()
    return found is not None


def markdown(text: str) -> Markdown:
    return Markdown(inert(text), parser_factory=_parser, open_links=False)


def prose(text: str) -> Widget:
    if text.count("\n") < MOST_MARKDOWN_LINES and len(text) < _MOST_CHARS:
        return markdown(text)
    return Static(Content(inert(text).expandtabs(4)), classes="long")


def colour_of_diff(line: str) -> str:
    if line.startswith(("diff ", "+++ ", "--- ")):
        return "bold"
    return {"+": "green", "-": "red", "@": "cyan"}.get(line[:1], "")
