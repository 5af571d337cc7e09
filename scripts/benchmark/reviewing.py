"""How long diff, undo and merge take, on a small and a large change."""

from harness.model import Use

from .measuring import Samples, fresh_site, print_table, rest
from .repositories import add_repository, source_file

FILES = 1000
MEASURES = ("diff", "undo", "diff of a worktree", "merge")


def _measure(site, window, changed, rounds):
    samples, paths = Samples(), [source_file(number) for number in range(changed)]

    def change(line, **fields):
        command = f"for file in {' '.join(map(str, paths))}; do echo {line} >> $file; done"
        report = window.finish(site.script(Use("bash", command=command), "done"), **fields)
        assert report["outcome"] == "completed", report
        return report["name"]

    def timed(measure, request, name):
        rest(site)
        with samples.timing(measure):
            reply = window.ask(request, name=name)
        assert reply["type"] != "refused", reply
        return reply

    def files_with(line):
        return sum(line in (site.project / path).read_text() for path in paths)

    for line in (f"change_{changed}_{number}_" for number in range(rounds)):
        name = change(line)
        assert timed("diff", "diff", name)["text"].count(f"+{line}") == files_with(line) == changed
        timed("undo", "undo", name)
        name = change(line, worktree=True)
        assert timed("diff of a worktree", "diff", name)["text"].count(f"+{line}") == changed
        assert files_with(line) == 0
        timed("merge", "merge", name)
        assert files_with(line) == changed
    return map(samples.medians().get, MEASURES)


def show(options):
    with fresh_site() as site:
        add_repository(site, FILES)
        window = site.open()
        rows = [(f"{changed:,}", *_measure(site, window, changed, options.rounds)) for changed in (1, FILES)]
    print_table((f"Changed, of {FILES:,} files", *MEASURES), rows)
