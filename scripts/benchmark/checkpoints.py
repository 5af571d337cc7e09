"""What checkpoints add to a command, against `git status --ignored`.

The cost is how much longer a turn with a command takes than in a project of one file. A command is checked before and
after it runs, so each of its two checkpoints is taken to cost half of that.
"""

import itertools

from harness.model import Use

from .measuring import Samples, fresh_site, print_table, ratio, rest
from .repositories import add_repository, git, source_file

SMALL = 500
COMMANDS = 4


def _measure(files, rounds):
    samples, changed = Samples(), source_file(0)
    with fresh_site() as site:
        add_repository(site, files)
        window = site.open()
        for execution in range(rounds + 1):
            rest(site)
            steps = [Use("bash", command=f"echo {execution}-{number} >> {changed}") for number in range(COMMANDS)]
            report = window.finish(task := site.script(*steps, "done"))
            assert str(changed) in str(report["changes"]), report
            first, *later = (after.at - before.at for before, after in itertools.pairwise(task.requests))
            samples.took("execution's first" if execution else "project's first", first)
            for seconds in later if execution else ():
                samples.took("later", seconds)
        assert window.ask("undo", name=report["name"])["reverted"] == [str(changed)]
        assert (site.project / changed).read_text().endswith(f"{rounds - 1}-{COMMANDS - 1}\n")
        git(site, "status")  # settles the index
        for _ in range(rounds * 3):
            with samples.timing("git"):
                assert str(changed).encode() in git(site, "status", "--ignored")
    return samples.medians()


def show(options):
    figures, rows = {files: _measure(files, options.rounds) for files in (1, SMALL, options.files)}, []
    for files, times in figures.items():
        checkpoint = (times["later"] - figures[1]["later"]) / 2 if files > 1 else None
        turns = map(times.get, ("project's first", "execution's first", "later"))
        rows.append((f"{files:,}", *turns, checkpoint, times["git"], ratio(checkpoint, times["git"])))
    turns = ("Project's first command", "Execution's first", "A later one")
    print_table(("Files", *turns, "One checkpoint", "`git status --ignored`", "Ratio"), rows)
