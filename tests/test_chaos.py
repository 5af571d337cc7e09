"""Short runs of scripts/chaos and scripts/endurance."""

import pytest

from harness.chaos import Chaos
from harness.endurance import endure


def test_a_few_faults_break_no_promise(tmp_path):
    found = Chaos(tmp_path, seed=3).run(faults=12)
    assert found.violations == [] and found.asked_afterwards > 0


def test_a_window_holds_no_more_after_twice_the_work(site):
    (_, first), (_, second) = endure(site, executions=80, readings=2)
    assert second["descriptors"] <= first["descriptors"] + 4 and second["threads"] <= first["threads"] + 4
    assert second["memory_kib"] < first["memory_kib"] + 2048
    assert second["disk_kib"] == pytest.approx(2 * first["disk_kib"], rel=0.05)
