"""Short runs of scripts/chaos and scripts/endurance."""

import pytest

from harness.chaos import Chaos, SharedFiles
from harness.endurance import endure


def test_a_few_faults_break_no_promise(tmp_path):
    found = Chaos(tmp_path, seed=3).run(faults=12)
    assert found.violations == [] and found.asked_afterwards > 0 and found.confirmed_edits > 50


def test_the_audit_finds_each_kind_of_harm_to_files(tmp_path):
    files = SharedFiles(tmp_path)
    assert files.violations() == []
    files.confirmed["entry 7\n"] = "one.txt"
    (files.folder / "two.txt").write_text(files.ORIGINAL[:-100])
    files.glance()
    (files.folder / "linked.txt").rename(files.folder / ".linked.txt.old")
    (files.folder / "linked.txt").write_text("entry 8\n" + files.ORIGINAL)
    assert files.violations() == [
        "two.txt was seen torn",
        "one.txt lost 1 of 1 confirmed edits, such as entry 7",
        "two.txt is torn",
        "the hard links have come apart",
        "stray file: shared/.linked.txt.old",
    ]


def test_a_window_holds_no_more_after_twice_the_work(site):
    (_, first), (_, second) = endure(site, executions=80, readings=2)
    assert second["descriptors"] <= first["descriptors"] + 4 and second["threads"] <= first["threads"] + 4
    assert second["memory_kib"] < first["memory_kib"] + 2048
    assert second["disk_kib"] == pytest.approx(2 * first["disk_kib"], rel=0.05)
