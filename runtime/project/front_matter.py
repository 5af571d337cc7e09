"""Front matter as people write it, which is often not valid YAML as a whole.

So it is cut at its top-level keys, and each value is read by itself. Every scalar stays text: `off` is not `False`.
"""

import re
import textwrap

import yaml

Value = str | list["Value"] | dict[str, "Value"]

_FENCE = re.compile(r"^---+[ \t]*$", re.MULTILINE)
_COMMENTS_ABOVE = re.compile(r"(<!--(?:(?!-->).)*-->\s*)+(?=---)", re.DOTALL)
_KEY = re.compile(r"""["']?([A-Za-z_][\w -]*?)["']?[ \t]*:(.*)""")


def split(text: str) -> tuple[list[tuple[str, str]], str]:
    """Each key with its unparsed value, and the body. Raises `ValueError`."""
    text = text.strip()
    if commented := _COMMENTS_ABOVE.match(text):
        text = text[commented.end() :]
    if not text.startswith("---"):
        return [], text
    _, _, rest = text.partition("\n")
    if not _FENCE.match(text) or not (closing := _FENCE.search(rest)):
        raise ValueError("its front matter must start and end with a line of ---")
    fields: list[tuple[str, list[str]]] = []
    for line in textwrap.dedent(rest[: closing.start()]).split("\n"):
        if key := _KEY.fullmatch(line):
            fields.append((key[1], [key[2]]))
        elif fields:
            fields[-1][1].append(line)
        elif line.strip() and not line.lstrip().startswith("#"):
            raise ValueError(f"its front matter must be `key: value` lines, not {line[:80]!r}")
    return [(key, "\n".join(lines)) for key, lines in fields], rest[closing.end() :].strip()


def normal_key(spelling: str) -> str:
    return re.sub("[-_ ]", "", spelling.lower())


def parse(raw: str) -> Value:
    if not raw:  # most keys are absent from most files, and the parser is slow to start
        return ""
    try:
        value: Value = yaml.load(f"key: {raw.expandtabs(2)}", yaml.BaseLoader)["key"]
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError):  # the last two from escapes beyond Unicode
        return re.sub(r"(^|\s)#.*", "", raw).strip()
    return value


def prose(raw: str) -> str:
    """Like `parse`, but unquoted text is whole: YAML would cut it at ` #`."""
    value = parse(raw) if raw.strip().startswith(("'", '"', ">", "|")) else raw
    return " ".join((value if isinstance(value, str) else raw).split())
