"""Front matter as people write it, which is often not valid YAML as a whole.

So it is cut at its top-level keys, and each value is read by itself. Every scalar stays text: `off` is not `False`.
"""

import re
import textwrap
from collections.abc import Iterator

import yaml

Value = str | list["Value"] | dict[str, "Value"]

_FENCE = re.compile(r"^---+[ \t]*$", re.MULTILINE)
_COMMENTS_ABOVE = re.compile(r"(<!--(?:(?!-->).)*-->\s*)+(?=---)", re.DOTALL)
_KEY = re.compile(r"""["']?([A-Za-z_][\w -]*?)["']?[ \t]*:(.*)""")
_LIKE_A_FIELD = re.compile(r"""\s|[-{]|[*`"']*[\w-]+( \w+)?[*`"']*\s*[:=\uff1a]""")
_WITH_ITS_BLOCK = re.compile(r"^(.+)(?=((?:\n[ \t-].*){0,50}))", re.MULTILINE)
_DECORATION = " \t\u00a0\u200b*`\"'"
_SEPARATORS = ":=;\uff1a"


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
            raise ValueError(f"its front matter must be `key: value` lines, each with a colon, not {line[:80]!r}")
    return [(key, "\n".join(lines)) for key, lines in fields], rest[closing.end() :].strip()


def misplaced(body: str, *, below_front_matter: bool) -> str:
    """The lines of a body that may have been meant as front matter.

    They are those that come before any prose, whatever fences they have, and in a file with no front matter also
    those that are written just as a key is. "Tools: ..." in a prompt is prose, and so is an example in a code block.
    """
    kept = []
    before_prose, below_title, in_code, in_example, keeping = True, False, False, False, False
    for line in body.split("\n"):
        if line.startswith(("```", "~~~")):
            in_code = not in_code
            in_example = in_code and (below_front_matter or not before_prose)
        elif in_example or not line.strip():
            continue
        elif line.startswith("#"):
            below_title = True
        elif not any(map(str.isalnum, line)):  # a fence of some kind
            below_title = False
        else:
            at_the_top = before_prose and not below_title
            like_a_key = line[0].islower() and bool(_KEY.fullmatch(line))
            if below_front_matter:
                keeping = (at_the_top and like_a_key) or (keeping and line[0] in " \t-")
            else:
                keeping = at_the_top or like_a_key or (keeping and line[0] in " \t-")
            kept += [line] * keeping
            before_prose &= bool(_LIKE_A_FIELD.match(line))
    return "\n".join(kept)


def loose_fields(text: str) -> Iterator[tuple[str, str, bool]]:
    """Each way to read a line as a key and its value, however it is punctuated, and whether it has a separator."""
    for line, block in _WITH_ITS_BLOCK.findall(text):
        line = line.lstrip(_DECORATION + "-{")
        for key in (re.match(r"[\w-]+", line), re.match(r"\w+ \w+", line)):
            if key:
                rest = line[key.end() :].lstrip(_DECORATION)
                value = rest.lstrip(_DECORATION + _SEPARATORS)
                yield key[0], value or block, value != rest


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
