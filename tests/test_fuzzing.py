"""Whatever the wire or the disk holds, a reader gives a value or a coded refusal."""

import contextlib
import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callboard.actors import CallTool, RefusedError
from callboard.actors.codec import checked, decode_request, encode, salvage_id
from callboard.actors.model_tools import TOOL_NAMES, request_for
from callboard.runtime.engines.native.conversation import Conversation
from callboard.runtime.store import history
from callboard.runtime.store.root import Root, read_session_header
from callboard.runtime.store.tree import TreeStore

STORED = Path(__file__).parent / "stored/format-1"
FIELDS = ["name", "prompt", "role", "cwd", "offset", "request", "dialog", "value", "timeout_s", "isSteer", "tool"]
KINDS = ["create", "ask", "steer", "stop", "cancel", "status", "result", "respond", "close", "call_tool", "say"]

scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=20)
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3)
)
fields = st.dictionaries(st.sampled_from(FIELDS), st.text(min_size=1, max_size=5) | values, max_size=3)
requests = st.builds(
    lambda kind, rest: json.dumps({"id": 1, "type": kind} | rest).encode(), st.sampled_from(KINDS), fields
)


@given(requests | st.binary())
def test_the_wire(line):
    try:
        request = checked(decode_request(line))
    except RefusedError as refusal:
        assert refusal.code == "INVALID_ARGUMENT"
        json.loads(encode([refusal.message, salvage_id(line)]))
    else:
        assert decode_request(encode(request)) == request


@given(st.sampled_from(TOOL_NAMES), fields)
def test_a_models_tool_arguments(tool, arguments):
    try:
        assert request_for(CallTool(tool, arguments)).name == arguments["name"]
    except RefusedError as refusal:
        assert refusal.code == "INVALID_ARGUMENT"


def splice(data, original):
    start = data.draw(st.integers(0, len(original)))
    return original[:start] + data.draw(st.binary(max_size=4)) + original[start + data.draw(st.integers(0, 400)) :]


def swap_a_value(data, original):
    lines = original.splitlines()
    index = data.draw(st.integers(0, len(lines) - 1))
    node = top = json.loads(lines[index])
    while True:
        key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        if not (node[key] and isinstance(node[key], dict | list) and data.draw(st.integers(0, 3))):
            break
        node = node[key]
    node[key] = data.draw(values)
    lines[index] = json.dumps(top).encode()
    return b"\n".join(lines) + b"\n"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzz")
    return Root(folder, "id", folder / "session.jsonl", str(folder), hosted=False)


@pytest.mark.parametrize("files", ["owners/*", "histories/*", "session.jsonl"])
@given(st.data())
def test_the_store(root, files, data):
    shutil.copytree(STORED / "tree", root.folder, dirs_exist_ok=True)
    session = Path(shutil.copy(STORED / "session.jsonl", root.folder))
    for file in root.folder.rglob("*.json*"):
        file.write_text(file.read_text().replace("@KEY@", root.key))
    target = data.draw(st.sampled_from(sorted(root.folder.glob(files))))
    damaged = data.draw(st.sampled_from([splice, swap_a_value]))(data, target.read_bytes())
    target.write_bytes(damaged)
    store = TreeStore(root)
    status = store.status()
    assert status.error is None or (files == "owners/*" and "owners/" in status.error.message)
    reads = [lambda: store.child("lead"), store.news_for_root, lambda: read_session_header(session)]
    if files != "owners/*":
        reads += [
            lambda: history.saved_answer(str(target), 0, history.OWN_FORMAT),
            lambda: Conversation(str(target), print),
        ]
    for read in reads:
        with contextlib.suppress(RefusedError):
            read()
    assert target.read_bytes() == damaged
