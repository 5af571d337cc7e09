"""The processor time of a search of many files, against ripgrep's."""

import resource
import shutil
import subprocess

from harness.model import Hold, Use

from .measuring import Samples, fresh_site, print_table, processor_s, ratio, rest
from .repositories import add_repository, source_file

PATTERNS = ("needle_in_a_haystack", r"\w+_in_a_\w+\(\d+\)")


def _by_callboard(site, window, pattern, samples):
    before, after = Hold(Use("grep", pattern=pattern)), Hold()
    task = site.script(before, after)
    name = window.start(task)
    before.reached()
    rest(site)
    used = processor_s(site)
    with samples.timing("elapsed"):
        before.release()
        after.reached()
    samples.took("Callboard", processor_s(site) - used)
    after.release()
    assert window.report(name)["outcome"] == "completed"
    return task.last.results[-1]


def _by_ripgrep(site, pattern, samples):
    used = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    found = subprocess.check_output(["rg", "-n", pattern, "."], cwd=site.project, env=site.env, text=True)
    samples.took("ripgrep", sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used)
    return found


def show(options):
    rows, with_ripgrep = [], shutil.which("rg")
    with fresh_site() as site:
        add_repository(site, options.files)
        wanted = source_file(options.files - 1)
        site.file(wanted, "needle_in_a_haystack(1)\n")
        window = site.open()
        for pattern in PATTERNS:
            samples = Samples()
            for _ in range(options.rounds):
                found = _by_callboard(site, window, pattern, samples)
                assert f"{wanted}:1:needle" in found, found
                assert not with_ripgrep or f"{wanted}:1:needle" in _by_ripgrep(site, pattern, samples)
            elapsed, ours, theirs = map(samples.medians().get, ("elapsed", "Callboard", "ripgrep"))
            rows.append((f"`{pattern}`", elapsed, ours, theirs or "no `rg` on the PATH", ratio(ours, theirs)))
    print_table((f"In {options.files:,} files", "Elapsed", "Processor time", "ripgrep's", "Ratio"), rows)
