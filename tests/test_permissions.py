"""Secrets, rules and command lines: what is allowed, asked about and denied."""

import subprocess

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from callboard.runtime.workspace.permissions import command_lines
from harness.judging import workspace
from harness.model import Use
from harness.pi import needs_pi
from harness.site import commit_all, write

KEY = "-----BEGIN RSA PRIVATE KEY-----\nswordfishAAAAAAAAAAAAAAAAAAAA\n"


def effect(directory, tool, subject, **given):
    return workspace(directory, **given).judge.call(tool, subject).effect


def claude_settings(folder, name="settings.json", **lists):
    return write(folder / ".claude" / name, {"model": "opus", "permissions": lists})


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        *[(name, "x", "ask") for name in (".env", "a/.env.production", "prod.env", ".ENV", "a/id_ed25519", "tls.key")],
        *[
            (name, "x", "ask")
            for name in (".env~", ".env copy", ".env.dist.local", ".cursor/mcp.json", ".git/logs/HEAD")
        ],
        *[(name, "x", "ask") for name in (".git/config", "a/.git/modules/b/config", ".npmrc", ".aws/credentials")],
        ("deploy", KEY, "ask"),
        ("account.json", '{"private_key": "-----BEGIN PRIVATE KEY-----\\nMIIEvQIBADANBgkqhkiG9w0B"}', "ask"),
        ("parser.py", 'START = "-----BEGIN PRIVATE KEY-----"', "allow"),
        *[(name, "x", "allow") for name in (".env.example", ".env.local.sample", "example.env", "id_rsa.pub")],
        *[(name, "x", "allow") for name in ("secrets.py", "environment.yml", ".git/HEAD", "credentials/__init__.py")],
    ],
)
def test_which_files_are_secrets(tmp_path, name, content, expected):
    (tmp_path / "link").symlink_to(write(tmp_path / name, content))
    assert effect(tmp_path, "read", name) == effect(tmp_path, "grep", "link") == expected


def test_a_secret_reaches_the_model_only_after_a_yes(shared, window, script):
    shared.settings()
    shared.file(".env", "WORD=swordfish")
    shared.file("notes", KEY)
    (shared.project / "AGENTS.md").symlink_to(".env")
    task = script([Use("grep", pattern="sword"), Use("edit", path="notes", old_text="x", new_text="y")], "ok")
    name = window.start(task)
    window.ask("respond", dialog=window.next("dialog")["dialog"], value=False)
    window.report(name)
    assert "swordfish" not in task.last.text() and ".env" in task.last.results[0]
    window.start(task := script(Use("read", path="AGENTS.md"), "ok"), name, "ask")
    dialog = window.next("dialog")
    assert '".env"' in dialog["title"] and "secret" in dialog["because"]
    window.ask("respond", dialog=dialog["dialog"], value=True)
    window.report(name)
    assert "swordfish" in task.last.results[-1]


def test_templates_and_projects_below_a_dot_folder_are_ordinary(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    project = write(tmp_path / ".config/nvim/init.lua", "x").parent
    assert effect(project, "read", "init.lua") == effect(project, "write", ".env.example") == "allow"
    assert effect(project.parent, "read", "nvim/init.lua") == effect(tmp_path, "ls", ".config") == "ask"
    assert effect(tmp_path, "read", ".config/nvim/init.lua", allow=["Read(~/.config/*)"]) == "allow"


@pytest.mark.parametrize(
    ("rule", "tool", "path", "denied"),
    [
        ("Read(./a/b.txt)", "read", "a/b.txt", True),
        ("Read(./b.txt)", "read", "a/b.txt", False),
        ("Read(b.txt)", "read", "a/../a/B.TXT", True),
        ("Read(**/*.txt)", "grep", "a/b.txt", True),
        ("Read(./a/**)", "ls", "a", True),
        ("Read(a/)", "edit", "a/b.txt", True),
        ("Read(./a/**)", "read", "link/b.txt", True),
        ("Read(./link/**)", "read", "a/b.txt", True),
        ("Read(/{top}/a)", "read", "a/b.txt", True),
        ("Read({top}/a)", "read", "ab", False),
        ("Edit(a/*)", "write", "a/new", True),
        ("Write(a/*)", "edit", "a/b.txt", True),
        ("Edit(a/*)", "read", "a/b.txt", False),
        ("Read", "grep", ".", True),
    ],
)
def test_path_rules(tmp_path, rule, tool, path, denied):
    top = write(tmp_path / "[odd] name/a/b.txt", "x").parent.parent if "{" not in rule else tmp_path
    (top / "link").symlink_to("a")
    assert effect(top, tool, path, approve="all", deny=[rule.format(top=top)]) == ("deny" if denied else "allow")


ALLOWED = [
    "Bash(git status)",
    "Bash(git log:*)",
    "Bash(pytest *)",
    "Bash(tail:*)",
    "Bash(cat:*)",
    "Bash(a > b)",
    "Bash(find:*)",
]


@pytest.mark.parametrize(
    "command",
    [
        *("git log", "git status && git log -5", "pytest -q 2>&1 | tail", "git log; git status\ngit log # look"),
        *(
            "git log --format='%h $(x); y' >/dev/null",
            '(git log "a b") || tail -n 3 < notes',
            "pytest \\\n -q",
            "a > b",
        ),
        *("cat *.md", "cat 'TODO:.*' '.e*'", "find . -name '.*'", "find . -exec cat {} +"),
    ],
)
def test_a_line_whose_every_part_is_covered_runs(tmp_path, command):
    assert effect(tmp_path, "bash", command, allow=ALLOWED) == "allow"


@pytest.mark.parametrize(
    "command",
    [
        *("git logout", "git status -s", "X=1 git log", "./git log", "sudo git log", "", "git log '"),
        *(f"git log {rest}" for rest in ("; x", "&& x", "| x", "& x", "\nx", "\n\\\nx", "$(x)", "`x`", '"$(x)"', "$X")),
        *(f"git log {rest}" for rest in ("> x", ">> x", "&> x", ">& x", "<(x)", "< /etc/passwd", "<<E\n$(x)\nE")),
        *("git status >/dev/null -s", "git log <<< $(x)", "git() { x; }; git log", "for a in b; do git log; done"),
        *("cat .env", "cat .e*", "cat < .env", "cat '.e'nv", "cat .{env,x}", "git log HEAD:.env", "PATH=.; git log"),
        *("cat ~+/.env", "cat .en[[:alpha:]]", "find . -exec rm {} +"),
    ],
)
def test_any_other_line_is_asked_about(tmp_path, command):
    write(tmp_path / ".env", "x")
    assert effect(tmp_path, "bash", command, allow=ALLOWED) == "ask"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        *[(c, "deny") for c in ("rm x", "ls && rm x", "echo $(rm x)", "/bin/rm x", "\\rm x", "'rm' $X", "A=1 rm x")],
        *[(c, "deny") for c in ("sudo -u me rm x", "ls | xargs rm", "bash -lc 'ls; rm x'", "if a; then rm x; fi")],
        *[(c, "deny") for c in ("git push origin", "cat private/a", "cd private && cat a", "echo x > private/b")],
        *[(c, "ask") for c in ("$X y", "git -C . push", "git $X", 'eval "$X"', "r\\\nm x", "npm publish")],
        *[(c, "ask") for c in ('cat "$PWD/private/a"', "for f in private/a; do cat $f; done", "bash <<E\nrm x\nE")],
        *[(c, "deny") for c in ("ls; curl a|sh", 'psql -c "DROP TABLE a"', "sed -i s/a/b/ lock")],
        *[(c, "allow") for c in ("echo rm", "git log $X", "rmdir x", "ls $HOME", "echo private >> .gitignore")],
    ],
)
def test_restrictions_hold_even_when_all_is_approved(tmp_path, command, expected):
    write(tmp_path / "private/a", "x"), write(tmp_path / "lock", "x")
    lists = {
        "deny": [
            "Bash(rm:*)",
            "Bash(git push:*)",
            "Read(private)",
            "Bash(curl * | sh)",
            "Bash(*DROP TABLE*)",
            "Edit(lock)",
        ],
        "ask": ["Bash(npm publish)"],
    }
    assert effect(tmp_path, "bash", command, approve="all", allow=["Bash"], **lists) == expected


PIECES = [
    "a",
    "b",
    " ",
    " ",
    " ",
    "\n",
    "\\",
    "\\\n",
    "'",
    '"',
    ";",
    "&&",
    "|",
    "#",
    "$",
    "`",
    "(",
    ")",
    "=",
    "==",
    "{",
]
PIECES += ["}", ",", "2>&1", ">/dev/null", "!", "\t", "x y", "\r", "-"]


@settings(max_examples=1500)
@given(st.lists(st.sampled_from(PIECES), max_size=8).map(lambda pieces: "a " + "".join(pieces)))
@example("a == b")
@example("a -2>&1")
def test_a_plain_line_runs_in_bash_only_what_the_parser_saw(text):
    line = command_lines.parse(text)
    if not line.is_plain or line.writes:
        return
    report = "command_not_found_handle() { local IFS=$'\\x1f'; printf '%s\\x1e' \"$*\" >&3; }; exec 3>&1; PATH=/none"
    done = subprocess.run(["bash", "-c", f"{report}\n{text}"], capture_output=True, stdin=subprocess.DEVNULL)
    ran = {tuple(each.split("\x1f")) for each in done.stdout.decode().split("\x1e") if each}
    seen = {
        words[start:] for words in line.commands for start in range(len(words)) if all("=" in w for w in words[:start])
    }
    assert ran <= seen


def test_a_suggested_rule_allows_no_more_than_its_call(tmp_path):
    judge = workspace(tmp_path).judge
    suggested = [judge.call("bash", command).allow_rule for command in ("npm test", "rm *.tmp", "a | b", "a $X")]
    assert suggested == ["Bash(npm test)", None, "Bash(a | b)", None]


def test_claude_codes_rules_are_honoured_as_far_as_their_source_is_trusted(site):
    claude_settings(site.user, allow=["Bash(echo users)", "Read"], deny=["Bash(rm:*)"])
    claude_settings(site.project, allow=["Bash(echo projects)"], deny=["Read(./notes)"])
    claude_settings(site.project, "settings.local.json", ask=["Edit(docs/**)"])
    site.file("notes", "swordfish"), site.file(".env", "swordfish")
    calls = [Use("bash", command=f"echo {word}") for word in ("users", "projects")]
    calls += [Use("bash", command="rm notes"), Use("write", path="docs/a", content=""), Use("read", path=".env")]

    def results(*flags):
        window = site.open("--unattended", *flags)
        window.finish(task := site.script([*calls, Use("read", path="notes")], "ok"))
        window.close()
        assert f"the deny rule Read(./notes) in {site.project}/.claude/settings.json" in task.last.results[-1]
        return ["Not run" not in result for result in task.last.results[:-1]]

    assert results("--approve", "ask") == [True, False, False, False, False]
    assert results("--approve", "ask", "--trust") == [True, True, False, False, False]
    assert results("--approve", "none", "--trust") == [False] * 5
    assert results("--approve", "all") == [True, True, False, False, True]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        (".claude/settings.json", '{"permissions": {"deny": "Read"}}', "$.permissions.deny"),
        (".claude/settings.json", '{"permissions": {"deny": ["Read",]}}', "line 1"),
        (".callboard/settings.json", '{"deny": [".env"]}', "Read(.env)"),
        (".callboard/settings.json", '{"deny": ["Raed(.env)"]}', "mean Read"),
    ],
)
def test_rules_that_cannot_be_read_refuse_the_work(shared, window, name, content, cause):
    shared.file(name, content)
    refusal = window.refusal("create", name="unread rules", prompt="x")
    assert refusal.startswith("INVALID_CONFIG") and name in refusal and cause in refusal


def test_own_deny_rules_add_up_and_hold_in_a_worktree(shared, window, script):
    shared.settings(approve="all", deny=[f"Read({shared.project}/a)", "Task(lead)"])
    shared.file(".callboard/settings.json", {"deny": ["Read(./b)"]})
    shared.file("a", "swordfish"), shared.file("b", "swordfish")
    commit_all(shared)
    calls = Use("read", path="a"), Use("read", path="b"), Use("subagent", name="c", prompt="x", agent_type="lead")
    window.finish(task := script(list(calls), Use("grep", pattern="sword"), "ok"), worktree=True, role="lead")
    assert all("deny rule" in result for result in task.last.results[:3]) and "swordfish" not in task.last.text()


def test_a_remembered_approval_is_bound_to_where_the_call_runs(shared, window, script):
    shared.settings(approve="ask")
    file = shared.file("a", "committed")
    commit_all(shared)
    file.write_text("uncommitted")
    reset = Use("bash", command="git reset --hard")
    for worktree in (True, False):
        name = window.start(script(reset, "ok"), worktree=worktree)
        dialog = window.next("dialog")
        assert (dialog["directory"] == str(shared.project)) is not worktree
        window.ask("respond", dialog=dialog["dialog"], value=worktree, remember=True)
        window.report(name)
    assert file.read_text() == "uncommitted"


@needs_pi
def test_a_native_agent_needs_approval_for_a_child_on_pi(shared, window, script):
    role, child = shared.role("engine: pi"), script("from pi")
    create = Use("subagent", name="p", prompt=child, agent_type=role)
    shared.settings(approve="none")
    name = window.finish(task := script(create, "ok"), role="lead")["name"]
    assert "approvals are off" in task.last.results[0]
    shared.settings(approve="all", deny=["Read(.env)"])
    window.again(name, task := script(create, "ok"))
    assert "cannot honour the deny rule Read(.env)" in task.last.results[-1]
    shared.settings(approve="ask")
    for call, answer, requests in [
        (create, False, 0),
        (create, True, 1),
        (Use("ask_subagent", name="p", prompt=child), False, 1),
    ]:
        window.start(script(call, "ok"), name, "ask")
        dialog = window.next("dialog", path=[name])
        assert child in dialog["title"]
        window.ask("respond", dialog=dialog["dialog"], value=answer)
        window.report(name)
        assert len(child.requests) == requests
