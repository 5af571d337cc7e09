"""Decides allow, ask or deny for every call of a native agent, and says which rule decided.

The order is: the role; the bounds of the file tools; `deny` rules; `ask` rules; and then, for a call that needs
approval, `allow` rules and the window's `approve` mode.
"""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from ....actors.messages import Dialog
from ....actors.permissions import Effect, Permissions, Rule
from ....actors.policy import READING_TOOLS, WRITING_TOOLS, matches
from ..git import git_folder
from . import command_lines, command_patterns, path_patterns, secrets
from .command_lines import CommandLine, Glob
from .places import Places, is_protected_name, is_within

_FILE_TOOLS = (*READING_TOOLS, *WRITING_TOOLS)
_OPEN_NO_FILE = ("echo", "printf", "ls", "test", "stat", "cd")
_CHANGE_FILES = ("rm", "mv", "tee", "truncate", "chmod", "chown", "touch", "shred", "unlink")
_MOST_PATHS = 10_000
_SECRET = "it may hold a secret"


class Verdict(Struct, frozen=True):
    effect: Effect
    because: str
    allow_rule: str | None = None
    """A rule that would allow this call and no other, if there is one."""
    by_rule: bool = False
    """An `ask` or `deny` rule decided."""
    name: str = ""
    """For a file tool: the path that was judged, from the agent's directory and with symlinks resolved."""

    def dialog(self, title: str, directory: str) -> Dialog:
        return Dialog(0, (), "confirm", title, (), True, directory, self.because, self.allow_rule, self.by_rule)


class Obstacle(Struct, frozen=True):
    """Why a search passes over a file."""

    why: str
    hides_name: bool = False


_CONFINED = Verdict("allow", "it runs in the sandbox")
_FREE = Verdict("allow", "it needs no approval")


class Judge:
    def __init__(self, directory: str, permissions: Permissions) -> None:
        self._permissions, self.places = permissions, Places(directory, permissions)
        self.approve = permissions.approve
        self._rules = permissions.rules_in_force
        self._path_pattern = cache(self._compile)

    def restrict(self, rules: Iterable[Rule]) -> None:
        """From now on, as a skill does when it is loaded."""
        self._rules += rules

    def call(self, tool: str, subject: str | None = None, *, shown_as: str | None = None) -> Verdict:
        """`subject` is the call's command line, path, role or skill. `shown_as` is the model's name for the tool."""
        if tool in _FILE_TOOLS:
            return self._file_call(tool, subject or ".")
        if tool == "bash":
            return self.command(subject or "", confined=False)
        about_it = (
            rule for rule in self._rules if matches(tool, (rule.tool,)) or matches(shown_as or tool, (rule.tool,))
        )
        rules = [rule for rule in about_it if _names(rule, subject)]
        if tool.startswith("mcp__"):
            return self._restriction(rules) or self._approval("an MCP tool can do anything", rules, tool)
        return self._restriction(rules) or _FREE

    def role_refusal(self, tool: str, shown_as: str) -> Verdict | None:
        return (
            None
            if self._permissions.policy.permits(tool, shown_as)
            else Verdict("deny", f"your role may not use {tool}")
        )

    def tools_ruled_out(self) -> list[str]:
        """For an engine that can keep from a whole tool, but not from a part of one."""
        rules = [rule for rule in self._rules if rule.effect == "deny"]
        whole = [rule for rule in rules if not rule.scope or rule.tool in ("subagent", "skill")]
        return [*(rule.tool for rule in whole), *(t for t in _FILE_TOOLS if any(_binds_file_tool(r, t) for r in whole))]

    def unconfined_child(self, engine: str) -> Verdict:
        """Starting or asking a subagent with these permissions, on an engine that asks for no approval."""
        policy = self._permissions.policy
        for rule in self._rules:
            is_about_files = any(matches(tool, (rule.tool,)) for tool in _FILE_TOOLS)
            could_break_it = (*_FILE_TOOLS, "bash", "subagent") if is_about_files else ("bash", "subagent")
            applies = is_about_files or matches("bash", (rule.tool,))
            if rule.effect == "deny" and rule.scope and applies and any(map(policy.permits, could_break_it)):
                return Verdict("deny", f"the {engine} engine cannot honour {rule}", by_rule=True)
        asking = (rule for rule in self._rules if rule.effect == "ask" and policy.permits(rule.tool))
        return self._restriction(asking) or self._approval(f"the {engine} engine asks before nothing that it does", ())

    # The steps that every kind of call shares

    def _restriction(self, matching: Iterable[Rule], *, certain: bool = True) -> Verdict | None:
        restricting = sorted((rule for rule in matching if rule.effect != "allow"), key=lambda r: r.effect != "deny")
        if not restricting:
            return None
        rule = restricting[0]
        if certain and rule.effect == "deny":
            return Verdict("deny", f"of {rule}", by_rule=True)
        return replace(self._question(f"of {rule}" if certain else f"it may fall under {rule}"), by_rule=True)

    def _approval(self, why: str, matching: Iterable[Rule], allow_rule: str | None = None) -> Verdict:
        if rule := next((rule for rule in matching if rule.effect == "allow"), None):
            return Verdict("allow", f"of {rule}")
        if self._permissions.approve == "all":
            return Verdict("allow", "the user approves all calls")
        return self._question(why, allow_rule)

    def _question(self, why: str, allow_rule: str | None = None) -> Verdict:
        if self._permissions.approve == "none":
            return Verdict("deny", f"it needs approval ({why.removeprefix('of ')}), and approvals are off (none)")
        return Verdict("ask", why, allow_rule)

    # Files

    def _file_call(self, tool: str, path: str) -> Verdict:
        places = self.places
        if "\0" in path:
            return Verdict("deny", "a path cannot have a NUL character")
        spelled, real = places.resolve(os.path.expanduser(path) if path.startswith("~/") else path)
        if places.is_lent(real) and tool in READING_TOOLS:
            return replace(self._path(tool, spelled, real), name=real)
        if not is_within(real, places.top):
            return Verdict("deny", f"{path} is outside your directory, {places.top}, and file tools work only in it")
        if places.is_in_store(real):
            return Verdict("deny", f"{path} is in Callboard's own store, which file tools do not use")
        if tool in WRITING_TOOLS and (places.is_protected(spelled) or places.is_protected(real)):
            return Verdict("deny", f"{path} is protected, and file tools never write it")
        return replace(self._path(tool, spelled, real), name=os.path.relpath(real, places.top))

    def _path(self, tool: str, spelled: str, real: str, *, is_in_git: bool = False) -> Verdict:
        rules = self._rules_for_path(tool, spelled, real)
        if restriction := self._restriction(rules):
            return restriction
        why = self._why_private(spelled, real, secrets.is_secret)
        if why is None or (why == _SECRET and not (is_in_git or os.path.lexists(real))):
            return _FREE
        path = self.places.in_main_checkout(real)
        exact = None if glob.has_magic(path) else f"{'Edit' if tool in WRITING_TOOLS else 'Read'}({path})"
        why = why.replace("it", os.path.basename(spelled), 1)
        return self._approval(why, filter(_may_open_secrets, rules), exact)

    def _why_private(self, spelled: str, real: str, is_secret: Callable[[str], bool]) -> str | None:
        if is_secret(real) or (spelled != real and is_secret(spelled)):
            return _SECRET
        return "it is one of the home folder's dotfiles" if self.places.is_dotfile(real) else None

    def _rules_for_path(self, tool: str, spelled: str, real: str) -> list[Rule]:
        def is_about_it(rule: Rule) -> bool:
            if rule.scope is None:
                return True
            paths = {real} if rule.effect == "allow" else {spelled, real}
            return any(self._path_pattern(rule).match(self.places.in_main_checkout(path)) for path in paths)

        return [rule for rule in self._rules if _binds_file_tool(rule, tool) and is_about_it(rule)]

    def _compile(self, rule: Rule) -> re.Pattern[str]:
        own = self.places.in_main_checkout(self.places.top)
        return path_patterns.compiled(rule, list(dict.fromkeys([own, rule.project or own])))

    def for_search(self, tool: str, start: str) -> Callable[[str, bool], tuple[str, Obstacle | None]]:
        """For each file that a search comes upon: its resolved name, and what keeps the search from it, if anything.

        A search asks nothing. It has the approval that its own start was given, and no other.
        """
        places, start = self.places, os.path.normpath(os.path.join(self.places.top, start))
        covered = self._rules_for_path(tool, start, start)
        start_is_private = self._why_private(start, start, secrets.is_secret)

        def judged(name: str, is_link: bool) -> tuple[str, Obstacle | None]:
            spelled = real = name if name.startswith("/") else f"{places.top.rstrip('/')}/{name}"
            if is_link:
                if not is_within(real := os.path.realpath(spelled), places.top):
                    return name, Obstacle("leads outside your directory")
                name = os.path.relpath(real, places.top)
            if places.is_in_store(real):
                return name, Obstacle("in Callboard's own store", hides_name=True)
            rules = self._rules_for_path(tool, spelled, real) if self._rules else []
            if restricting := next((rule for rule in rules if rule.effect != "allow" and rule not in covered), None):
                return name, Obstacle(f"because of {restricting}", hides_name=restricting.effect == "deny")
            why = self._why_private(spelled, real, secrets.has_secret_name)
            is_approved = why == start_is_private and is_within(real, start)
            return name, Obstacle(reason) if why and not is_approved and (reason := _obstacle(why, rules)) else None

        return judged

    def obstacle_to_reading(self, path: str) -> str | None:
        """For a file that Callboard reads on the user's behalf, such as a skill's. Nobody is asked about those."""
        spelled, real = self.places.resolve(path)
        rules = self._rules_for_path("read", spelled, real)
        if restricting := next((rule for rule in rules if rule.effect != "allow" and rule.scope), None):
            return f"of {restricting}"
        return _obstacle(_SECRET, rules) if secrets.is_secret(real) else None

    def obstacle_to_secret(self, tool: str, name: str) -> str | None:
        """For a file in which a search has come upon a key."""
        path = os.path.join(self.places.top, name)
        return _obstacle(_SECRET, self._rules_for_path(tool, path, path))

    # What the sandbox, worktrees and diffs must keep from, by names from the agent's directory

    def access(self, name: str) -> Literal["open", "needs approval", "never written"]:
        path = f"{self.places.top}/{name}"
        if path in (self._permissions.session_file, self._permissions.home) or is_protected_name(
            name.rpartition("/")[2]
        ):
            return "never written"
        effects = (
            {rule.effect for rule in self._rules_for_path("edit", path, path) if rule.scope} if self._rules else ()
        )
        return "never written" if "deny" in effects else "needs approval" if "ask" in effects else "open"

    def is_private(self, name: str, *, holds_a_key: bool | None = None) -> bool:
        """Secret, or closed to reading by a rule. Without `holds_a_key`, the file is opened to find that out."""
        path = f"{self.places.top}/{name}"
        if path in (self._permissions.session_file, self._permissions.home):
            return True
        rules = self._rules_for_path("read", path, path) if self._rules else []
        if any(rule.effect != "allow" and rule.scope for rule in rules):
            return True
        is_secret = holds_a_key or ((holds_a_key is None or secrets.has_secret_name(path)) and secrets.is_secret(path))
        return bool(is_secret and _obstacle(_SECRET, rules))

    def restricted_outside(self) -> Iterator[str]:
        """The existing paths that rules with an absolute scope close to reading."""
        for rule in self._rules:
            if rule.effect != "allow" and rule.scope and rule.tool == "read" and rule.scope.startswith(("/", "~")):
                pattern = os.path.expanduser("/" + rule.scope.lstrip("/") if rule.scope[0] == "/" else rule.scope)
                if not pattern.startswith(("/*", f"{os.path.expanduser('~')}/**")):  # which would walk the whole disk
                    yield from islice(
                        glob.iglob(pattern.removesuffix("/**"), recursive=True, include_hidden=True), 1000
                    )

    # Commands

    def command(self, text: str, *, confined: bool) -> Verdict:
        """In the sandbox, mounts keep it from files, and it needs no approval."""
        return self._command_line(
            text, [rule for rule in self._rules if matches("bash", (rule.tool,))], confined=confined
        )

    def leaving_sandbox(self, text: str, reason: str, *, by_rules: bool = True) -> Verdict:
        """What the user once allowed another program was not a decision about this sandbox."""
        rules = (rule for rule in self._rules if matches("bash", (rule.tool,)))
        own = [rule for rule in rules if rule.effect != "allow" or (by_rules and not rule.imported)]
        verdict = self._command_line(text, own, confined=False)
        is_plain_question = verdict.effect == "ask" and not verdict.by_rule
        return (
            replace(verdict, because=f"it would run outside the sandbox: {reason[:500]}")
            if is_plain_question
            else verdict
        )

    def _command_line(self, text: str, rules: list[Rule], *, confined: bool) -> Verdict:
        if confined and all(rule.effect == "allow" for rule in rules) and "git" not in text:
            return _CONFINED
        line = command_lines.parse(text)
        certain, possible = [], []
        for rule in (rule for rule in rules if rule.effect != "allow"):
            answers = {command_patterns.restricts(rule.scope or "", each) for each in (*line.commands, *line.wrapped)}
            if not rule.scope or "yes" in answers or command_patterns.restricts_line(rule.scope, text):
                certain.append(rule)
            elif "maybe" in answers or not line.is_readable:
                possible.append(rule)
        on_files = [self._path("read", path, path, is_in_git=True) for path in self._stored_files_named(line)]
        if not confined:  # in the sandbox, mounts guard the other files
            on_files += (self._path(tool, *paths) for tool, paths in self._files_named(line))
            if not line.is_plain:
                possible += self._rules_for_words(text)
        restrictions = (self._restriction(certain), *on_files, self._restriction(possible, certain=False))
        held_back = sorted((each for each in restrictions if each and each.effect != "allow"), key=_strictest_first)
        if confined:
            return held_back[0] if held_back else _CONFINED
        allowing = [rule for rule in rules if rule.effect == "allow"]
        if whole := [r for r in allowing if r.scope is None or command_patterns.is_whole_line(r.scope, text)]:
            held_back = [each for each in held_back if each.by_rule]
            return held_back[0] if held_back else self._approval("", whole)
        if held_back:
            return replace(held_back[0], allow_rule=None)
        return self._approval(*self._coverage(text, line, allowing))

    def _coverage(self, text: str, line: CommandLine, allowing: list[Rule]) -> tuple[str, list[Rule], str | None]:
        """Why the line needs approval, the rules that cover it if every part has one, and a rule that would."""
        exact = f"Bash({text.strip()})" if line.is_plain and len(text) < 300 and not re.search(r"[*\n]", text) else None
        if not (line.is_plain and line.commands):
            return "no rule can tell all that this command line does", [], None
        if line.writes or any(not is_within(self.places.resolve(path)[1], self.places.top) for path in line.reads):
            return "it redirects to or from a file", [], exact
        covering = []
        waiting = list(line.commands)
        for command in waiting:
            rule = next((rule for rule in allowing if command_patterns.covers(rule.scope or "", command)), None)
            if rule is None:
                return f"no allow rule covers `{' '.join(word or '' for word in command)[:200]}`", [], exact
            covering.append(rule)
            if command_patterns.is_bare(rule.scope or "") and (inner := command_lines.run_by(command)):
                waiting.append(inner)
        return "", covering, exact

    def _rules_for_words(self, text: str) -> Iterator[Rule]:
        """A path may be put together as a command runs, from any word of its text."""
        words = {word.lstrip("/") for word in re.findall(r"[\w.@/-]+", re.sub(r"\$\w+", " ", text))}
        mentioned = (self.places.resolve(word) for word in words if os.path.lexists(f"{self.places.top}/{word}"))
        return (rule for paths in mentioned for rule in self._rules_for_path("read", *paths) if rule.scope)

    def _stored_files_named(self, line: CommandLine) -> Iterator[str]:
        """As in `git show HEAD:.env`, from which no mount keeps a command."""
        own, names = self.places.top, []
        for command in (each for each in line.wrapped if each[0] == "git"):
            words = [word.replace("\0", "") for word in command if word]
            if {"show", "cat-file"}.intersection(words):
                names += [word.rpartition(":")[2] for word in words if ":" in word]
            if "blame" in words:
                names += [f"./{word}" for word in words]
        with suppress(OSError, ValueError):
            top = folders[0] if names and (folders := git_folder(own)) else own
            for name in names:
                path = os.path.normpath(f"{own if name.startswith(('./', '../')) else top}/{name}")
                yield self.places.in_main_checkout(path)  # which has the secrets that a worktree was made without

    def _files_named(self, line: CommandLine) -> Iterator[tuple[str, tuple[str, str]]]:
        """A command that names a file is judged as reading it, so that `cat .env` is no way around `read`."""
        folders = [self.places.top]
        for command in line.commands:
            if command[:1] == ("cd",) and command[-1] and len(folders) < 8:
                folders.append(self.places.resolve(os.path.expanduser(command[-1]), folders[-1])[1])
        named = [*(("read", word) for word in line.reads), *(("write", word) for word in line.writes)]
        for program, *words in (command for command in line.wrapped if command[0] not in _OPEN_NO_FILE):
            in_place = program in ("sed", "perl") and any(re.match(r"-\w*i|--in-place", word or "") for word in words)
            tool = "write" if in_place or program in _CHANGE_FILES else "read"
            named += ((tool, part) for word in words if word for part in (word, *re.split("[=:@]", word)[1:]))
        for folder in folders:
            for tool, word in named:
                path = os.path.expanduser(word.replace("\0", ""))
                found = islice(glob.iglob(path, root_dir=folder), _MOST_PATHS) if isinstance(word, Glob) else [path]
                for each in found:
                    if each and (word in line.writes or os.path.lexists(os.path.join(folder, each))):
                        yield tool, self.places.resolve(each, folder)


def _strictest_first(verdict: Verdict) -> bool:
    return verdict.effect != "deny"


def _names(rule: Rule, subject: str | None) -> bool:
    """A scope that cannot be tested is narrowed: it allows nothing, and restricts the whole tool."""
    if rule.scope is None or subject is None:
        return rule.scope is None or rule.effect != "allow"
    return matches(subject, (rule.scope, rule.scope.removesuffix(":*").removesuffix(" *")))


def _binds_file_tool(rule: Rule, tool: str) -> bool:
    """`Read` covers the searches and `Edit` covers `write`. What may not be read or written may not be edited."""
    if matches(tool, (rule.tool,)) or (rule.tool, tool) == ("edit", "write"):
        return True
    restricts_paths = rule.effect != "allow" and rule.scope is not None
    if rule.tool == "read":
        return tool == "grep" or restricts_paths or (rule.effect == "allow" and tool in READING_TOOLS)
    return (rule.tool, tool) == ("write", "edit") and restricts_paths


def _may_open_secrets(rule: Rule) -> bool:
    """A blanket `Read` from Claude Code's settings was written for a tool that treats no file as a secret."""
    return not rule.imported or bool((rule.scope or "").rstrip("/").rpartition("/")[2].strip("*."))


def _obstacle(why: str, rules: Iterable[Rule]) -> str | None:
    if any(rule.effect == "allow" and _may_open_secrets(rule) for rule in rules):
        return None
    return f"{why}, so reading it needs approval"
