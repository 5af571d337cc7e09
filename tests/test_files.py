"""No edit is lost, no file is torn, and a search hides nothing."""

import io
import os
import resource
import signal
import subprocess
import sys
import time

import psutil
import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st

from callboard.runtime.workspace import changing, in_place, matching
from callboard.runtime.workspace.directory import WorkspaceError
from callboard.runtime.workspace.text import Replacement
from harness.judging import workspace
from harness.model import Hold, Use
from harness.site import eventually, files_below, write


@pytest.fixture
def top(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def files(top):
    return workspace(top, home=top.parent / "home").files


def edit(files, name, old, new):
    return files.edit(name, [Replacement(old, new)]).text


def grep(top, pattern, path=".", **rules):
    search = workspace(top, **rules).search(path, "*", with_ignored=False)
    return search.grep(pattern, ignore_case=False, literal=False, context=0)


@pytest.mark.parametrize("names", [["a"] * 4, ["a", "sub/b"] * 2], ids=["one name", "hard links"])
def test_writers_in_two_homes_lose_no_edit(site, names):
    file = site.file("a", "".join(f"{writer}-{line}=0\n" for writer in range(4) for line in range(25)) + "#\n" * 9000)
    if "sub/b" in names:
        (site.project / "sub").mkdir()
        os.link(file, site.project / "sub/b")
    windows = [site.open()]
    site.env["CALLBOARD_HOME"] += "2"
    windows.append(site.open(session=site.folder / "other.jsonl"))
    together, started = Hold(Use("ls")), []
    for writer, name in enumerate(names):
        edits = [Use("edit", path=name, old_text=f"{writer}-{n}=0", new_text=f"{writer}-{n}=1") for n in range(25)]
        started.append((windows[writer % 2], windows[writer % 2].start(site.script(together, edits, "done"))))
    together.reached(4)
    together.release()
    for window, name in started:
        window.report(name)
    assert file.read_text().count("=1") == 100 and set(files_below(site.project)) == set(names)


@pytest.mark.parametrize("linked", [False, True])
def test_a_write_that_fails_leaves_the_old_file(shared, window, script, linked):
    before = "first\n" + "precious\n" * 30_000
    file = shared.file("a", before)
    if linked:
        os.link(file, shared.project / "b")
    hold = Hold(Use("edit", path="a", old_text="first", new_text="the very first"))
    task = script(hold, "done")
    name = window.start(task)
    hold.reached()
    psutil.Process(window.agents()[name]["pid"]).rlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
    hold.release()
    window.report(name)
    assert "File too large" in task.last.results[0]
    assert (
        set(files_below(shared.project).values()) == {before.encode()} and len(os.listdir(shared.project)) == 1 + linked
    )


DIES_HALFWAY = """
import os, signal
from callboard.runtime.workspace import drafts, in_place

def half(descriptor, data):
    os.write(descriptor, data[: len(data) // 2])
    os.kill(os.getpid(), signal.SIGKILL)

drafts.write_all = in_place.write_all = half
"""


@pytest.mark.parametrize("linked", [False, True])
def test_a_worker_killed_in_mid_write_leaves_the_old_file(shared, window, script, linked):
    file = shared.file("a", "first\n" + "precious\n" * 100)
    if linked:
        os.link(file, shared.project / "b")
    write(shared.home / "extensions/dies.py", DIES_HALFWAY)
    before = files_below(shared.project)
    report = window.finish(script(Use("edit", path="a", old_text="first", new_text="the very first")))
    assert report["error"]["code"] == "WORKER_DIED" and files_below(shared.project) == before


def test_a_copy_is_not_restored_over_what_the_user_saved_since(top):
    file, copies = write(top / "a", "old text\n"), top.parent / "copies"
    program = f"""{DIES_HALFWAY}
from pathlib import Path
copy = in_place.Copy({bytes(file)!r}, b"old text\\n", b"NEW TEXT\\n")
in_place.write(Path({str(copies)!r}), os.open(copy.path, os.O_WRONLY), copy, lambda: True)"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == -signal.SIGKILL
    file.write_text("the user's\n")
    in_place.restore_all(copies)
    assert file.read_text() == "the user's\n" and list(files_below(copies).values()) == [b"old text\n"]


def test_a_change_keeps_mode_owner_attributes_and_symlinks(shared, window, script):
    file = shared.file("real", "one\n")
    file.chmod(0o751)
    if os.geteuid() == 0:
        os.chown(file, 1234, 1234)
    before = file.stat()
    (shared.project / "link").symlink_to("real")
    calls = Use("edit", path="link", old_text="one", new_text="two"), Use("read", path="real")
    window.finish(script(*calls, Use("write", path="link", content="three\n"), "done"))
    assert (shared.project / "link").is_symlink() and file.read_text() == "three\n"
    assert (file.stat().st_mode, file.stat().st_uid) == (before.st_mode, before.st_uid)


def test_a_save_during_a_change_is_kept(top):
    file, saves = write(top / "a", "one\n"), ["one\nthe user's\n"]

    def make(old):
        if saves:
            file.write_text(saves.pop())
        return old.replace(b"one", b"two")

    changing.change(workspace(top).directory, "a", make, top.parent / "copies")
    assert file.read_text() == "two\nthe user's\n"


def test_write_replaces_only_what_the_agent_has_seen(top, files):
    file = write(top / "a", "1\n2\n3\n4\n")

    def refusal():
        with pytest.raises(WorkspaceError) as refused:
            files.write("a", "mine\n")
        return str(refused.value)

    assert "not read it" in refusal()
    edit(files, "a", "4", "four")
    assert "not read it" in refusal()
    files.read("a", limit=2)
    assert "not read it" in refusal()
    files.sights.arrived()
    assert "only part" in refusal()
    files.read("a", offset=3)
    files.sights.arrived()
    edit(files, "a", "1", "one")
    files.write("a", "first\n")
    files.write("a", "second\n")
    file.write_text("SECOND\n")
    assert "changed since" in refusal()
    edit(files, "a", "SEC", "sec")
    assert "changed since" in refusal() and file.read_text() == "secOND\n"


def test_what_an_agent_has_seen_lasts_into_its_next_execution(shared, window, script):
    file = shared.file("a", "old\n")
    name = window.finish(script(Use("read", path="a"), "ok"))["name"]
    window.finish(script([Use("read", path="a"), Use("write", path="a", content="written blind\n")], "ok"))
    assert file.read_text() == "old\n"
    window.again(name, script(Use("write", path="a", content="new\n"), "ok"))
    assert file.read_text() == "new\n"


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"\xef\xbb\xbfa\r\nb\r\n", "a\nb", "x\ny\nz", b"\xef\xbb\xbfx\r\ny\r\nz\r\n"),
        (b"a\r\nb\nc\r\n", "b\nc", "x\ny", b"a\r\nx\ny\r\n"),
        (b"a\r\nb\r\n", "\nb", "\nx", b"a\r\nx\r\n"),
        (b"caf\xe9 = 1\n", "= 1", "= 2", b"caf\xe9 = 2\n"),
        (b"caf\xe9 = 1\n", "1", "\xe9", "not UTF-8"),
        ("a = 1\n".encode("utf-16"), "1", "2", "UTF-16"),
        (b"#!/bin/sh\r\nb\r\n", "sh\r\n", "sh\n", b"#!/bin/sh\nb\r\n"),
        (b"aaa", "aa", "b", "more than once"),
        (b"a", "", "b", "empty"),
        (b"a", "a", "\udc80", "surrogate"),
    ],
)
def test_an_edit_keeps_what_is_there_or_names_the_cause(top, files, before, old, new, after):
    file = write(top / "a", before)
    if isinstance(after, str):
        with pytest.raises(WorkspaceError, match=after):
            edit(files, "a", old, new)
    else:
        edit(files, "a", old, new)
    assert file.read_bytes() == (before if isinstance(after, str) else after)


def test_write_keeps_line_ends_and_mark_and_refuses_foreign_bytes(top, files):
    windows, latin = write(top / "w", b"\xef\xbb\xbfa\r\n"), write(top / "l", b"caf\xe9\n")
    assert files.read("w").text == "     1\ta" and "not UTF-8" in files.read("l").text
    files.sights.arrived()
    files.write("w", "a\nb\n")
    with pytest.raises(WorkspaceError, match="not UTF-8"):
        files.write("l", "caf\ufffd\nmore\n")
    assert (windows.read_bytes(), latin.read_bytes()) == (b"\xef\xbb\xbfa\r\nb\r\n", b"caf\xe9\n")


def test_write_keeps_each_old_lines_own_end(top, files):
    file = write(top / "a", b"a\r\nb\nc\r\n")
    files.read("a")
    files.sights.arrived()
    files.write("a", "a\nb\nnew\nc\n")
    assert file.read_bytes() == b"a\r\nb\nnew\r\nc\r\n"


def test_a_moved_directory_is_not_made_again(top, files):
    top.rename(top.with_name("moved"))
    with pytest.raises(WorkspaceError, match="moved or deleted"):
        files.write("new/a", "x")
    assert not top.exists()


def test_a_symlink_swapped_in_after_the_judgement_is_not_followed(top, files):
    outside = write(top.parent / "outside/a", "swordfish")
    (top / "folder").symlink_to(outside.parent)
    (top / "a").symlink_to(outside)
    for name in ("a", "folder/a"):
        for operation in (files.read, lambda name: edit(files, name, "sword", "cat")):
            with pytest.raises(WorkspaceError):
                operation(name)
    assert outside.read_text() == "swordfish"


def test_a_read_only_file_is_not_replaced(top, files):
    write(top / "a", "one").chmod(0o444)
    with pytest.raises(WorkspaceError, match="read-only"):
        edit(files, "a", "one", "two")


def test_pages_lead_through_all_of_a_file_with_a_very_long_line(top, files):
    write(top / "a", "first\n" + "é" * 60_000 + "\nlast\n")
    place, shown = {}, ""
    while place is not None:
        page = files.read("a", **place).text
        hint = regex.search(r"Use offset=(?P<offset>\d+)( and column=(?P<column>\d+))?", page)
        place = hint and {key: int(value) for key, value in hint.groupdict().items() if value}
        shown += page
    assert shown.count("é") == 60_000 and "3\tlast" in shown
    files.sights.arrived()
    files.write("a", "all of it has been seen")


def test_a_huge_log_takes_little_memory(shared, window, script):
    with open(shared.project / "log", "wb") as log:
        for _ in range(300):
            log.write((b"x" * 99 + b"\n") * 10_000)
        for _ in range(200):
            log.write(b"y" * 10**6)
        log.write(b"needle\nthe end\n")
    calls = [
        Use("read", path="log", offset=3_000_002),
        Use("read", path="log", offset=-1),
        Use("grep", pattern="ne+dle"),
        Use("edit", path="log", old_text="the end", new_text="x"),
    ]
    before, after = Hold(calls), Hold()
    name = window.start(task := script(before, after))

    def peak_mib():
        with open(f"/proc/{window.agents()[name]['pid']}/status") as status:
            return int(regex.search(r"VmHWM:\s*(\d+)", status.read())[1]) / 1024

    before.reached()
    start = peak_mib()
    before.release()
    after.reached()
    assert peak_mib() - start < 50
    by_number, from_end, found, refused = task.last.results
    assert by_number == from_end == "3000002\tthe end" and "up to 32 MiB" in refused
    assert found.startswith("log:3000001:…yyy") and found.endswith("needle")


@given(
    lines=st.lists(st.text("ab é", max_size=6) | st.just("b" * 40 + "ab" + "b" * 40), max_size=12),
    pattern=st.sampled_from(["a", "^a", "b$", "^$", r"a\sb", "ab+ ", "é", r"a(?!\s)", r"\Ab"]),
    ending=st.sampled_from(["\n", "\r\n"]),
    block=st.sampled_from([24, 31, 2**20]),
    context=st.integers(0, 2),
)
def test_matching_in_blocks_finds_what_matching_each_line_would(lines, pattern, ending, block, context):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(matching, "_BLOCK_BYTES", block)
        patch.setattr(matching, "_OVERLAP_CHARS", 12)
        matcher = matching.Matcher(regex.compile(pattern, regex.MULTILINE), context, time.monotonic() + 60)
        found = list(matcher.lines(io.BytesIO("".join(line + ending for line in lines).encode())))
    hits = [number for number, line in enumerate(lines, 1) if regex.search(pattern, line)]
    assert [line.number for line in found if line.matches] == hits
    near = {n for hit in hits for n in range(max(1, hit - context), min(len(lines), hit + context) + 1)}
    assert {line.number for line in found} == near


def test_a_search_names_all_that_it_passed_over(top):
    write(top / "wide.txt", "needle".encode("utf-16"))
    write(top / "program", b"\xff\0needle")
    write(top / "build/out.txt", "needle")
    write(top / ".gitignore", "build/")
    write(top / "id_rsa", "needle")
    write(top / "deploy", "-----BEGIN OPENSSH PRIVATE KEY-----\nneedleAAAAAAAAAAAAAAAAAA\n")
    write(top / "private/a", "needle")
    (top / "out").symlink_to(write(top.parent / "elsewhere/a", "needle"))
    (top / "away").symlink_to(top.parent / "elsewhere")
    subprocess.run(["git", "init", "-q"], cwd=top, check=True)
    result = grep(top, "needle", deny=["Read(private)"])
    assert "No matches" not in result and "needle" not in result and "private/a" not in result
    for name in ("wide.txt", "program", "build", "id_rsa", "deploy", "Read(private)", "out ", "away/"):
        assert name in result
    assert grep(top, "needle", "build") == "build/out.txt:1:needle"


def test_a_search_shows_the_match_wherever_it_is(top):
    write(top / "bundle.js", "x" * 5000 + "needle" + "y" * 5000)
    write(top / "log", b"a stray \0\nneedle\n")
    write(top / "latin", b"caf\xe9 needle")
    assert grep(top, "needle").count("needle") == 3 and "latin (not UTF-8" in grep(top, "café")


def test_a_suspended_writer_holds_up_others_for_a_bounded_time(top, files, monkeypatch):
    monkeypatch.setattr(changing, "_PATIENCE_S", 0.05)
    file = write(top / "a", "one")
    with subprocess.Popen(["flock", file, "sh", "-c", "touch held; cat"], cwd=top, stdin=subprocess.PIPE):
        eventually((top / "held").exists)
        with pytest.raises(WorkspaceError, match="locked"):
            edit(files, "a", "one", "two")
