"""What a bash command line does, as far as can be told without running it."""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

Words = tuple[str | None, ...]
"""A command and its arguments, without their quotes. `None` is a word that is known only when it runs."""

_BASH = Language(tree_sitter_bash.language())
_MAX_BYTES = 2**20
_MAX_NESTING = 4
_ONLY_JOINS = {"program", "list", "pipeline", "subshell", "negated_command", "redirected_statement"}
_JOINERS = {"&&", "||", "|", "|&", ";", "&", "(", ")", "!", "comment"}
_LITERAL = {"word", "number", "raw_string", "string", "string_content", '"', "concatenation", "command_name", "=="}
_ASSIGNMENT = {"variable_assignment", "variable_name", "="}
_REDIRECTS = {"file_redirect", "herestring_redirect", "heredoc_redirect"}
# The parser and bash disagree about these: odd white space, and a backslash that joins lines without a space before it.
_READ_DIFFERENTLY = re.compile(rb"[\x00-\x08\x0b-\x1f]|(?<![ \t])\\\n|(^|[ \t\n;&|()])\\[ \t]")
_BETWEEN_WORDS = re.compile(rb"([ \t]+(\\\n)?)+")
_SHELLS = {"bash", "sh", "zsh", "dash", "ksh"}
_WRAPPERS = {
    *("builtin", "command", "doas", "env", "exec", "find", "ionice", "nice", "nohup", "setsid", "stdbuf", "sudo"),
    *("time", "timeout", "watch", "xargs"),
}


class Glob(str):
    """A word that bash expands to file names."""


@dataclass
class CommandLine:
    commands: list[Words] = field(default_factory=list)
    wrapped: list[Words] = field(default_factory=list)
    """What those may go on to run, as in `sudo rm x` or `bash -c 'rm x'`."""
    reads: list[str] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)
    """Files that are redirected from and to."""
    is_plain: bool = True
    """It runs these commands with these very words, and does nothing else."""
    is_readable: bool = True


def parse(text: str, nesting: int = 0) -> CommandLine:
    source = text.encode(errors="replace")
    if len(source) > _MAX_BYTES or nesting > _MAX_NESTING:
        return CommandLine(is_plain=False, is_readable=False)
    top = Parser(_BASH).parse(source).root_node
    readable = not (top.has_error or _READ_DIFFERENTLY.search(source))
    line = CommandLine(is_plain=readable, is_readable=readable)
    waiting = [top]
    while waiting:
        node = waiting.pop()
        if node.type == "command":
            _add_command(line, node, source, nesting)
        elif node.type == "file_redirect":
            _add_redirect(line, node)
        elif node.type not in _ONLY_JOINS | _JOINERS and not _is_part_of_something(node):
            line.is_plain = False
        waiting += reversed(node.children)
    return line


def _is_part_of_something(node: Node) -> bool:
    """Words and operators are judged with the command or redirection that they belong to."""
    parent = node.parent
    return bool(parent and parent.type not in _ONLY_JOINS and node.type not in _REDIRECTS)


def _add_command(line: CommandLine, node: Node, source: bytes, nesting: int) -> None:
    parts = node.children
    words = tuple(_word(part) for part in parts if part.type not in _REDIRECTS)
    gaps = (source[left.end_byte : right.start_byte] for left, right in zip(parts, parts[1:], strict=False))  # noqa: RUF007
    if None in words or not all(map(_BETWEEN_WORDS.fullmatch, gaps)):
        line.is_plain = False
    line.commands.append(words)
    assignments = sum(part.type == "variable_assignment" for part in parts)
    for inner in _wrapped(words[assignments:]):
        line.wrapped.append(inner)
        if inner[0] == "eval" or (inner[0] in _SHELLS and any(re.fullmatch(r"-\w*c\w*", w or "") for w in inner)):
            _add_script(line, inner[1:], nesting)
        elif inner[0] in _SHELLS and all(word and word.startswith("-") for word in inner[1:]):
            line.wrapped.append((None,))  # it runs its input


def _wrapped(words: Words) -> Iterator[Words]:
    """A wrapper's options are not known, so each of its words may be the start of a command."""
    if words:
        is_wrapper = words[0] is not None and os.path.basename(words[0]) in _WRAPPERS
        for start in range(min(len(words), 32) if is_wrapper else 1):
            program = words[start]
            yield program and os.path.basename(program), *words[start + 1 :]


def run_by(command: Words) -> Words | None:
    """The command that this one is only a way to run, if there is one. It is unknown for a shell's script."""
    program, *rest = (word or "" for word in command)
    if program == "find":
        start = next((at + 1 for at, word in enumerate(rest) if re.fullmatch("-(exec|ok)(dir)?", word)), None)
        return (
            None
            if start is None
            else (None,)
            if len(re.findall("-(exec|ok)", " ".join(rest))) > 1
            else (*rest[start:],)
        )
    if program in _WRAPPERS:
        start = next((at for at, word in enumerate(rest) if not re.match(r"-|\d|\{\}", word)), None)
        return None if start is None else (*rest[start:],)
    return (
        (None,)
        if program == "eval" or (program in _SHELLS and any(re.fullmatch(r"-\w*c\w*", w) for w in rest))
        else None
    )


def _add_script(line: CommandLine, words: Words, nesting: int) -> None:
    if None in words:
        line.wrapped.append((None,))
    script = parse(" ".join(word for word in words if word and not word.startswith("-")), nesting + 1)
    line.wrapped += script.wrapped
    line.reads += script.reads
    line.writes += script.writes
    line.is_readable &= script.is_readable


def _add_redirect(line: CommandLine, node: Node) -> None:
    operator = next((child.type for child in node.children if not child.is_named), "")
    target, *more_words = [_word(each) for each in node.children_by_field_name("destination")] or ["-"]
    if more_words and line.wrapped:  # the parser takes arguments that follow a redirection for a part of it
        line.wrapped.append((*line.wrapped[-1], *more_words))
    descriptor = node.child_by_field_name("descriptor")
    if target is None or more_words or (descriptor and not (descriptor.text or b"").isdigit()):
        line.is_plain = False
    if target and target != "/dev/null" and not ("&" in operator[1:] and re.fullmatch(r"\d+|-", target)):
        (line.reads if operator == "<" else line.writes).append(target)


def _word(node: Node) -> str | None:
    assert node.text is not None
    text = node.text.decode()
    waiting = [node]
    while waiting:
        if (part := waiting.pop()).type not in _LITERAL | _ASSIGNMENT:
            return None
        waiting += part.children
    unquoted = re.sub(r"""'[^']*'|"(\\.|[^"\\])*"|\\.""", "", text, flags=re.DOTALL)
    if re.search(r"[$`]|^~[+-]|\[[:=.]|\{.*(,|\.\.).*\}", unquoted) or re.search(
        r'"[^"]*(\\\n|[$`][\w({\[@*#?!$-])', text
    ):
        return None
    try:
        (word,) = shlex.split(text)
    except ValueError:
        return None
    return Glob(word) if re.search(r"[*?\[]", unquoted) else word
