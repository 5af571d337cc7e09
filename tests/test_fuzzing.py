"""Whatever the wire or the disk holds, a reader gives a value or a coded refusal."""

import contextlib
import json
import re
import shutil
from collections import Counter
from pathlib import Path
from typing import get_args

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from callboard.actors import CallTool, RefusedError
from callboard.actors.codec import checked, decode_request, encode, salvage_id
from callboard.actors.messages import MAX_NAME_CHARS, Answer, Request, Steer
from callboard.actors.model_text import MAX_CHARS, answer_text, clip, shortened
from callboard.actors.model_tools import definitions, request_for
from callboard.runtime.engines.native.conversation import Conversation
from callboard.runtime.store import history
from callboard.runtime.store.root import Root, read_session_header
from callboard.runtime.store.tree import TreeStore

STORED = Path(__file__).parent / "stored/format-1"

scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=20)
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3)
)
words = st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1, max_size=12).filter(str.strip)
edges = st.sampled_from(["", " ", "\0", "\ud800", "x" * (MAX_NAME_CHARS + 1), "x" * 4097, "1", 0, -1, 10**9 + 1, 2**64])


def fitting(schema, named=None):
    """Values that fit a JSON schema. Text is never blank, and a number with no lower bound is not negative."""
    named = schema.get("$defs", named)
    match schema:
        case {"$ref": reference}:
            return fitting(named[reference.rpartition("/")[2]], named)
        case {"anyOf": choices}:
            return st.one_of([fitting(choice, named) for choice in choices])
        case {"enum": choices}:
            return st.sampled_from(choices)
        case {"properties": properties, "required": required}:
            fields = {key: fitting(each, named) for key, each in properties.items()}
            return st.fixed_dictionaries({key: fields.pop(key) for key in required}, optional=fields)
        case {"pattern": pattern} if pattern.startswith("\\A"):
            return st.from_regex(pattern, fullmatch=True)
        case {"type": "object"}:
            return st.dictionaries(words, words | st.integers(), max_size=2)
        case {"type": "array"}:
            return st.lists(fitting(schema["items"], named), max_size=3)
        case {"type": "integer"}:
            return st.integers(schema.get("minimum", 0), schema.get("maximum"))
        case {"type": "number"}:
            lowest = schema.get("minimum", schema.get("exclusiveMinimum", 0))
            return st.floats(
                lowest, schema.get("maximum"), exclude_min="exclusiveMinimum" in schema, allow_infinity=False
            )
    return {"string": words, "boolean": st.booleans(), "null": st.none()}[schema["type"]]


@st.composite
def near_misses(draw, valid, schema):
    """One change to a valid input, and whether that is sure to have spoilt it."""
    key = draw(st.sampled_from(sorted(schema["properties"])))
    match draw(st.sampled_from(["misspell", "change", "drop"])):
        case "change":
            return valid | {key: draw(edges | values)}, False
        case "drop":
            return {other: valid[other] for other in valid if other != key}, key in schema["required"]
    return valid | {f"{key}_": "x"}, True


def fuzz(schema, read, check):
    """`read` gives a request or refuses. `check` compares the request with the valid input that it came from."""
    verdicts, fields_seen = Counter(), set()

    def attempt(fields):
        try:
            request = read(fields)
        except RefusedError as refusal:
            assert refusal.code == "INVALID_ARGUMENT" and json.loads(encode(refusal.message))
            request = None
        verdicts["accepted" if request else "refused"] += 1
        return request

    @given(st.lists(fitting(schema), min_size=2, max_size=2), st.data())
    def run(pair, data):
        for valid in pair:
            request = attempt(valid)
            assert request, "a valid input was refused"
            check(request, valid)
            fields_seen.update(valid)
        near_miss, is_spoilt = data.draw(near_misses(pair[0], schema))
        assert not (attempt(near_miss) and is_spoilt)

    run()
    assert verdicts["accepted"] > verdicts.total() / 2 and verdicts["refused"] > verdicts.total() / 20, verdicts
    assert fields_seen == set(schema["properties"])


def read_line(line):
    try:
        request = checked(decode_request(line))
    except RefusedError:
        json.loads(encode(salvage_id(line)))
        raise
    assert decode_request(encode(request)) == request
    return request


def contains(whole, part):
    if isinstance(part, dict):
        return all(contains(whole[key], value) for key, value in part.items())
    return whole == part


@pytest.mark.parametrize("kind", get_args(Request), ids=lambda kind: kind.__name__)
def test_the_wire(kind):
    named = msgspec.json.schema(kind)["$defs"]
    schema = named[kind.__name__] | {"$defs": named}
    # A constructor may leave these out, and a line may not.
    schema["required"] = sorted({*schema["required"], "type", "id"})
    schema["properties"]["id"] = {"anyOf": [{"type": "integer"}, {"type": "string"}]}

    def check(request, valid):
        trimmed = {"name": valid["name"].strip()} if valid.get("name") else {}
        assert type(request) is kind and contains(json.loads(encode(request)), valid | trimmed)
        assert salvage_id(json.dumps(valid | {"type": "unknown"}).encode()) == valid["id"]

    fuzz(schema, lambda fields: read_line(json.dumps(fields).encode()), check)


@given(fitting(msgspec.json.schema(Request)), st.data())
def test_damaged_bytes_on_the_wire(fields, data):
    try:
        read_line(splice(data, encode(fields | {"id": 1})))
    except RefusedError as refusal:
        assert refusal.code == "INVALID_ARGUMENT" and json.loads(encode(refusal.message))


@pytest.mark.parametrize("tool", definitions(()), ids=lambda tool: tool.name)
def test_a_models_tool_arguments(tool):
    """From the schema that the model is shown."""

    def check(request, valid):
        fields = dict(valid)
        kinds = {"subagent": "create", "ask_subagent": "ask", "stop_subagent": "stop", "subagent_result": "result"}
        fields["type"] = "steer" if fields.pop("isSteer", False) else kinds.get(tool.name, "merge")
        if fields["type"] == "steer":
            fields.pop("check", None)
        if fields.pop("diff", False):
            fields = {"type": "diff", "name": fields["name"]}
        if "agent_type" in fields:
            fields["role"] = fields.pop("agent_type")
        assert contains(json.loads(encode(request)), fields | {"id": 7})
        unwanted = dict.fromkeys(tool.parameters["properties"], "" if len(valid) % 2 else None)
        quoted = {key: json.dumps(value) for key, value in valid.items() if isinstance(value, bool)}
        assert read(unwanted | valid | quoted) == request

    def read(arguments):
        if (
            arguments.get("isSteer") in (True, "true")
            and isinstance(arguments.get("check"), str)
            and arguments["check"]
        ):
            with pytest.raises(RefusedError, match="INVALID_ARGUMENT"):
                request_for(CallTool(tool.name, arguments, id=7))
            arguments = arguments | {"check": None}
        return request_for(CallTool(tool.name, arguments, id=7))

    fuzz(tool.parameters, read, check)


@pytest.mark.parametrize(
    ("field", "most"),
    [("name", "é" * MAX_NAME_CHARS), ("prompt", "é" * 2**21)],
    ids=["name", "prompt"],
)
def test_the_limits_are_exact(field, most):
    def with_text(text):
        return Steer(**{"name": "x", "prompt": "work", field: text})

    assert all(checked(with_text(text)) == with_text(text) for text in ("x", most))
    for text in (" ", most + "x"):
        with pytest.raises(RefusedError, match="INVALID_ARGUMENT"):
            checked(with_text(text))


@given(st.integers(1, 4 * MAX_CHARS) | st.integers(MAX_CHARS - 40, MAX_CHARS))
def test_a_model_that_follows_the_offsets_reads_the_whole_answer_once(length):
    answer, read = "".join(map(str, range(length)))[:length], ""
    while read != answer:
        page = answer_text("x", len(read), Answer("idle", answer[len(read) :]))
        _, piece, *rest = page.split("\n\n")
        read += piece
        assert len(page) <= MAX_CHARS and piece and answer.startswith(read)
        counts = [len(answer) - len(read), len(read)] if read != answer else []
        assert [int(number) for number in re.findall(r"\d+", "".join(rest))] == counts


@given(st.text("abcdefgh", min_size=8, max_size=20), st.integers(1, 20))
def test_shortening_keeps_as_much_as_the_limit_allows(text, limit):
    if len(text) <= limit:
        assert clip(text, limit) == shortened(text, limit) == text
    else:
        start, gap, end = shortened(text, limit).split("\n")
        assert text.startswith(start) and text.endswith(end) and len(start + end) == limit
        assert f" {len(text) - limit} " in gap and clip(text, limit) == text[: limit - 1] + "…"


@pytest.mark.parametrize("fields", [{"timeout_s": 0}, {"max_turns": 0}, {"model": ""}, {"cwd": "a\0b"}], ids=ascii)
def test_bounds_that_the_schema_must_not_lose(fields):
    with pytest.raises(RefusedError, match=f"INVALID_ARGUMENT.*{next(iter(fields))}"):
        read_line(encode({"type": "create", "id": 1, "name": "x", "prompt": "work"} | fields))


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
            lambda: Conversation(str(target), print, print),
        ]
    for read in reads:
        with contextlib.suppress(RefusedError):
            read()
    assert target.read_bytes() == damaged
