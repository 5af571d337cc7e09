"""Makes docs/window.svg: the real terminal window and runtime, on this project's files, with a scripted model."""

import asyncio
import os
import re
import shutil
import tempfile
from pathlib import Path

from .model import Hold, Use
from .site import Site
from .terminal import terminal

TOP = Path(__file__).parent.parent.parent
TASK = "Review how the lock is released, and find anything that has no test."


async def play(site):
    def reads(*paths, then):
        return site.script(*(Use("read", path=path) for path in paths), then)

    def helper(name, script, role="explore"):
        return Use("subagent", name=name, prompt=script, agent_type=role)

    waiting = Hold()
    lead = site.script(
        [
            helper("store", reads("runtime/store/cycle.py", "runtime/store/owners.py", then=waiting)),
            helper("workers", site.script(Use("grep", pattern="def "), Use("bash", command="sleep 60")), "general"),
        ],
        "Waiting for both.",
    )
    lock = reads("runtime/store/lock.py", "actors/supervisor.py", then="There is one release site, in the supervisor.")
    replies = iter([[helper("lock", lock), helper("coverage", lead, "lead")], "Two subagents are on it."])
    site.model.unscripted = lambda _: next(
        replies,
        "**The lock** is released in one place, `Supervisor._release`, when nothing is outstanding.\n\n"
        "`coverage` has split its search in two. I will sum up when it reports.",
    )
    async with terminal(site, size=(118, 32), approve="all") as me:
        await me.sends(TASK)
        await me.sees("sum up", "bash sleep", "waiting for subagents", "idle")
        await asyncio.to_thread(waiting.reached)
        await me.pause(3)
        return me.app.export_screenshot(title="callboard")


def main():
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder))
        site.project = site.user / "callboard"
        for package in ("actors", "runtime"):
            shutil.copytree(TOP / package, site.project / package)
        os.environ.update(site.env)
        try:
            picture = asyncio.run(play(site))
        finally:
            site.close()
    picture = picture.replace("<svg ", '<svg xml:space="preserve" ', 1)
    (TOP / "docs/window.svg").write_text(re.sub(r"@font-face \{.*?\}", "", picture, flags=re.DOTALL))


if __name__ == "__main__":
    main()
