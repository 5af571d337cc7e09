"""What a call of the caller's own function adds to a turn, beside a tool that runs in the worker."""

import itertools

from callboard.actors import Create
from harness.model import Use

from .measuring import Samples, fresh_site, open_in_python, print_table

CALLS = 30


def plain(number: int) -> str:
    """Answer at once."""
    return f"Result {number}."


async def awaited(number: int) -> str:
    """Answer at once."""
    return f"Result {number}."


def show(options):
    samples = Samples()
    with fresh_site() as site, open_in_python(site, tools=[plain, awaited]) as window:
        steps = []
        for number in range(CALLS):  # by turns, so that each kind has as long a history
            site.file(f"{number}.txt", plain(number))
            steps += [Use("read", path=f"{number}.txt"), Use("plain", number=number), Use("awaited", number=number)]
        for name in map(str, range(options.rounds)):
            task = site.script(*steps, "done")
            assert window.run(Create(name=name, prompt=str(task))).result == "done"
            for index, (before, after) in enumerate(itertools.pairwise(task.requests)):
                assert plain(index // 3) in after.results[-1], after.results[-1]
                samples.took(steps[index].tool, after.at - before.at)
    times = samples.medians()
    titles = {"read": "`read` of one line", "plain": "A plain function", "awaited": "An async function"}
    rows = [(title, times[tool], times[tool] - times["read"]) for tool, title in titles.items()]
    print_table(("A turn that calls", "Time", "More than `read`"), rows)
