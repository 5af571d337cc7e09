"""Role files as people write them."""

import pytest

from callboard.actors.policy import BUILT_IN_TOOLS, ToolPolicy
from callboard.runtime.project.role_file import read_role
from harness.model import Use
from harness.site import write

ALL = "bash edit find grep ls read write"
READING = "find grep ls read"


@pytest.fixture
def read(tmp_path):
    return lambda text: read_role(write(tmp_path / "helper.md", text))


def tools_of(role):
    return " ".join(sorted(filter(ToolPolicy(role.tools, role.disallowed_tools).permits, BUILT_IN_TOOLS)))


@pytest.mark.parametrize(
    ("front_matter", "tools"),
    [
        ("", ALL),
        ("tools: *", ALL),
        ('tools: "*"', ALL),
        ("tools: all", ALL),
        ("tools: []", ""),
        ("tools: none", ""),
        ("tools:", ""),
        ("tools: Read, Glob, LS,", "find ls read"),
        ("tools: Read Grep # not Bash", "grep read"),
        ("tools: [read, 'grep']", "grep read"),
        ("tools:\n  - Read\n  # - Bash\n  - MultiEdit", "edit read"),
        ("tools:\n- Read\n\t- Grep", "grep read"),
        ("tools: Read,\n  Write", "read write"),
        ("  tools: Read\n  model: opus", "read"),
        ('"Tools" : Read', "read"),
        ("allowed-tools: Read", "read"),
        ("tools: Read, Bash(npm run a, b:*), Edit(*)", "edit read"),
        ("tools: r*", "read"),
        ("tools:\n  write: false\n  bash: false\n  edit: true", "edit find grep ls read"),
        ("disallowedTools: Bash(rm:*), Write, Edit", READING),
        ("tools: Read, Bash\ndisallowed_tools: [bash]", "read"),
        ("exclude-tools: *", ""),
        ("disallowedTools: `Write`; `Bash` | Edit", READING),
        ("description: x\ndisallowed tools: Bash(echo #*), Write, Edit", READING),
        ("description: Runs on\n...\ntools: Read", "read"),
        ("description: |\n  tools: are discussed here", ALL),
        ("readonly: true", READING),
        ("read_only: yes\ntools: Read, Bash", "read"),
        ("readonly: false", ALL),
        ("permissionMode: plan", READING),
        ("permission:\n  edit: deny\n  bash:\n    'git *': allow\n    '*': ask", READING),
        ("permissions:\n  deny: [Bash(curl:*)]\n  allow: [Read]", "edit find grep ls read write"),
        ('description: Use it when: x\n\n<example>\nuser: "Hi"\n</example>\ncolor: red\ntools: Read', "read"),
    ],
)
def test_tools(read, front_matter, tools):
    assert tools_of(read(f"---\n{front_matter}\n---\nThe prompt.\n").role) == tools


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\n\n" + text.replace("\n", "  \n", 7),
        str.rstrip,
        lambda text: "<!-- markdownlint-disable -->\n" + text,
    ],
    ids=["bom and crlf", "cr", "blank lines and trailing spaces", "no last newline", "comment above"],
)
def test_a_file_reads_the_same_however_it_was_saved(read, save):
    text = "---\nname: critic\ndescription: Résumé: see #12\ntools: Read\nthinking: off\nmax_turns: 7\n---\n"
    text += "One.\n---\nTwo.\n"
    role = read(text).role
    assert (role.name, role.description, role.thinking, role.max_turns) == ("critic", "Résumé: see #12", "off", 7)
    assert role.prompt == "One.\n---\nTwo." and read(save(text)).role == role


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("---\ntools: Read\nThe prompt.", "---"),
        ("---\n{tools: [read]}\n---\n", "key: value"),
        ("---\ntools: Read\ntools: Bash\n---\n", "twice"),
        ("---\nname: helper\n  tools: Read\n---\n", "indented"),
        ("---\ndescription: x\n disallowed_tools: Bash\n---\n", "indented"),
        ("# A title\n---\ntools: Read\n---\n", "top of the file"),
        ("---\nreadonly: mostly\n---\n", "readonly"),
        ("---\npermission: restricted\n---\n", "permission"),
        ("---\nhooks:\n  PreToolUse: [x]\n---\n", "hooks"),
        ("---\nisolation: container\n---\n", "isolation"),
        ("---\nthinking: hard\n---\n", "thinking"),
        ("---\nmaxTurns: -1\n---\n", "maxTurns"),
        ("---\nenabled: false\n---\n", "disabled"),
        ("---\ntools: Read\n---\n".encode("utf-16"), "UTF-8"),
        ("x" * (2**20 + 1), "1 MiB"),
    ],
    ids=lambda value: value if len(value) < 15 else "",
)
def test_a_bad_file_is_refused_with_its_cause(read, content, cause):
    file = read(content)
    assert file.role is None and cause in file.notes[0]


def fenced(front_matter):
    return f"---\nname: helper\n{front_matter}\n---\nThe prompt.\n"


@pytest.mark.parametrize(
    ("front_matter", "meant"),
    [
        ("disallowTools: Bash", "'disallowedTools'"),
        ("dissalowed_tools:\n  - Bash", "'disallowedTools'"),
        ("disallowedTool: my_deploy", "'disallowedTools'"),
        ("blocked-tools: [Write, Edit]", "'disallowedTools'"),
        ("deny: Bash(rm -rf:*)", "'disallowedTools'"),
        ("tool: Read, Grep # no more than these", "'tools'"),
        ("Tool: Read", "'tools'"),
        ("toosl: []", "'tools'"),
        ("tols:\n  write: false", "'tools'"),
        ("allowTools: read grep", "'tools'"),
        ("read_onyl: true", "'readonly'"),
        ("mode: readonly", "'permissionMode'"),
        ("permisionMode: plan", "'permissionMode'"),
        ("permisson:\n  bash: deny", "'permission'"),
        ("maxTurn: 5", "'maxTurns'"),
        ("isolaton: worktree", "'isolation'"),
        ("allowedPath: src/", "'allowedPaths'"),
        ("permissionMode: plna", "'plan'"),
        ("tools Read, Grep", "`tools: ...`"),
        ("tools\n  - Read", "`tools: ...`"),
        ("tools = ['Read']", "`tools: ...`"),
        ("tools\uff1aRead", "`tools: ...`"),
        ("**tools**: Read", "`tools: ...`"),
        ("read only true", "`readonly: ...`"),
        ("description: |\n  Text.\ndisallowedTools Bash(rm:*)", "`disallowedTools: ...`"),
        ("disallowedTools Bash mcp:docs", "`disallowedTools: ...`"),
        ("color: red\n  disallowTools: Bash", "`disallowedTools: ...`"),
        ("tools:\n  - Read\n  disallowedTools: Bash", "`disallowedTools: ...`"),
        ("tools:\n  deny: [Bash]", "'disallowedTools'"),
        ("permissions:\n  denny: [Bash]", "'disallowedTools'"),
        ("disallowedTools: Write, Bahs", "'bash'"),
        ("disallowedTools: Wrte(*.py)", "'write'"),
        ("disallowedTools: Bash:*", "'bash'"),
        ("disallowedTools: Write/Edit", "'write'"),
        ("disallowedTools: BashTool", "'bash'"),
        ("tools:\n  eidt: false", "'edit'"),
        ("permission:\n  bsh: deny", "'bash'"),
    ],
)
def test_a_mistyped_restriction_is_refused_with_what_was_meant(read, front_matter, meant):
    file = read(fenced(front_matter))
    assert file.role is None and meant in file.notes[0]


@pytest.mark.parametrize(
    "text",
    [
        "tools: Read\nThe prompt.",
        "Tools: Read, Grep\n\nThe prompt.",
        "name: helper\ndescription: Use it so:\n\n<example>\nHi\n</example>\ntools:\n  - Read\n---\nThe prompt.",
        "disallowTools: Bash\n\nThe prompt.",
        "readonly: true\n---\nThe prompt.",
        "--\ntools: Read\n--\nThe prompt.",
        '+++\nname = "helper"\ntools = ["Read"]\n+++\nThe prompt.',
        "\u2014\ntools: []\n\u2014\nThe prompt.",
        "\u200b---\npermission:\n  bash: deny\n---\nThe prompt.",
        "```yaml\ntools: Read\n```\nThe prompt.",
        "# Helper\n\n```yaml\n---\ntools: Read\n---\n```\nThe prompt.",
        "<!--\ntools: Read\n-->\nThe prompt.",
        '{\n  "tools": ["Read"]\n}\nThe prompt.',
        "# Helper\n---\nTools: Read\n---\nThe prompt.",
        "The prompt.\n\ndisallowedTools: Bash",
        "---\nname: helper\n---\ntools: Read\n---\nThe prompt.",
    ],
)
def test_a_restriction_outside_the_fences_is_refused(read, text):
    file = read(text)
    assert file.role is None and "between two lines of --- at the top" in file.notes[0]


@pytest.mark.parametrize(
    "text",
    [
        fenced("color: red\nmemory: project\nbackground: true\nmaxTokens: 900\nstep: 2\npermissionMode: dontAsk"),
        fenced("mode: subagent\ntemperature: 0.1\ntop_p: 0.9\nhidden: true\ntools:\n  lsp: false\n  skill: false"),
        fenced("skill: review\ninheritSkills: false\nprompt_mode: replace\nfallbackModels: [a]\ntoolTimeoutMs: 9"),
        fenced("exclude: [dist/, '*.lock']\nmcp_tools: [read]\ncache:\n  enabled: false\nexamples:\n- tool: Bash"),
        fenced("description: Like so:\n<example>\nTool: it will read the diff\nHook: none\n</example>"),
        fenced("description: Knows many\n  tools well, and can\n  read only what it needs"),
        fenced("# disallowTools: Bash"),
        fenced("disallowedTools: NotebookEdit, TodoWrite, WebFetch, BashOutput, LSP, ask, batch, mcp__files__write"),
        "---\nname: helper\n---\nTools: Read, Grep\n\nWrite roles like this:\n\ntools: Read",
        "You review.\n\nTools: Read, Grep\nRead only: yes",
        "# Reviewer\n\nTools: Read, Grep",
        "Tools: read the manual before you use one.",
        "Role: builder\nTools: Python, Docker\nSteps: 3",
        "You review.\n\n---\n\nTools: whatever you need\nSteps:\n1. Read.\n\n---\n",
        "You write roles, such as:\n\n```markdown\n---\ntools: Read\n---\n```",
    ],
)
def test_what_only_resembles_a_restriction_is_no_mistake(read, text):
    file = read(text)
    assert file.role, file.notes
    assert tools_of(file.role) == ALL


def test_a_similar_name_is_no_mistake_where_the_tool_is_ruled_out_anyway(read):
    assert tools_of(read(fenced("disallowedTools: Write, write_file, Edit, multi_edit, Bash")).role) == READING


def test_later_folders_replace_earlier_ones_and_a_bad_file_does_not_fall_back(shared, window, script):
    folders = [shared.user / ".claude/agents", shared.user / ".pi/agent/agents", shared.home / "agents"]
    folders += [shared.project / each / "agents" for each in (".claude", ".pi", ".callboard")]
    for folder in folders:
        write(folder / "explore.md", f"From {folder}")
        task = script("ok")
        window.finish(task, role="explore")
        assert f"From {folder}" in task.last.text("system") and "bash" in task.last.tools
    bad = write(folders[-1] / "other-name.md", "---\nname: explore\nthinking: hard\n---\n")
    refusal = window.refusal("create", name="bad", prompt="x", role="explore")
    assert refusal.startswith("INVALID_AGENT_DEFINITION") and str(bad) in refusal
    assert window.finish(script("others work"))["outcome"] == "completed" and str(bad) in window.notices()


def test_linked_subfolders_count(shared, window, script):
    write(shared.user / "team/linked.md", "From the team.")
    (shared.user / "team/loop").symlink_to(".")
    shared.role()
    (shared.home / "agents/team").symlink_to(shared.user / "team")
    assert window.finish(script("ok"), role="linked")["outcome"] == "completed"


def test_a_role_is_a_snapshot_stored_once(shared, window, script):
    role = shared.role("tools: Read, TodoWrite", "The first wording.")
    name, _ = (window.finish(script("ok"), role=role)["name"] for _ in range(2))
    assert "not here: TodoWrite" in window.notices()
    write(shared.home / f"agents/{role}.md", "The second wording.")
    task = script("ok")
    window.again(name, task)
    assert "first wording" in task.last.text("system") and task.last.tools == {"read"}
    assert sum(b"first wording" in path.read_bytes() for path in shared.tree_folder.rglob("*.json*")) == 1


def test_model_and_thinking_come_from_the_request_then_the_role_then_the_parent(shared, window, script):
    shared.settings(model_aliases={"haiku": "openai-chat:gpt-5-mini"})
    children = {name: script("ok") for name in ("inherits", "role", "request", "unknown alias", "own name")}
    quick = shared.role("model: haiku\nthinking: low")
    options = [
        {},
        {"agent_type": quick},
        {"agent_type": quick, "model": "default"},
        {"model": "opus"},
        {"model": "openai:o3"},
    ]
    uses = [
        Use("subagent", name=name, prompt=task, **each)
        for (name, task), each in zip(children.items(), options, strict=True)
    ]
    lead = script(uses, "done")
    window.finish(lead, role="lead", model="openai-chat:gpt-5", thinking="high")
    chosen = [
        (task.last.body["model"], task.last.body.get("reasoning_effort")) for task in children.values() if task.requests
    ]
    assert chosen == [("gpt-5", "high"), ("gpt-5-mini", "low"), ("scripted", "low"), ("gpt-5", "high")]
    assert "'opus'" in window.notices() and "only an alias or the default" in lead.last.results[-1]


def test_disallowed_tools_bind_descendants(shared, window, script):
    child = script(Use("bash", command="touch made"), "done")
    role = shared.role("tools: Task, Read\ndisallowedTools: Bash, stop_subagent")
    lead = script(Use("subagent", name="c", prompt=child), "done")
    window.finish(lead, role=role)
    assert lead.last.tools == {"read", "subagent", "ask_subagent", "subagent_result", "merge_subagent"}
    assert "write" in child.last.tools and "bash" not in child.last.tools and not (shared.project / "made").exists()
