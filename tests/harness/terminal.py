"""The terminal window under Textual's pilot, around a real supervisor."""

import asyncio
import contextlib
import functools
import time

from callboard.runtime.hosts.terminal import dialog_screen
from callboard.runtime.hosts.terminal.app import WindowApp
from callboard.runtime.options import Options
from callboard.runtime.store.root import open_root

from .model import PATIENCE_S


def piloted(test):
    @functools.wraps(test)
    def run(site, monkeypatch):
        for name, value in site.env.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(dialog_screen, "DEAF_FOR_S", 0)
        asyncio.run(test(site, monkeypatch))

    return run


class Person:
    def __init__(self, pilot):
        self.app, self.press, self.click, self.pause = pilot.app, pilot.press, pilot.click, pilot.pause
        self.hover = pilot.hover

    @property
    def screen(self):
        """What is really drawn."""
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    async def until(self, condition):
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            assert time.monotonic() < deadline, f"gave up waiting, with this on screen:\n{self.screen}"
            await asyncio.sleep(0.03)

    async def sees(self, *texts):
        await self.until(lambda: all(text in self.screen for text in texts))

    async def sends(self, text):
        self.app.editor.text = str(text)
        await self.press("enter")


@contextlib.asynccontextmanager
async def terminal(site, size=(80, 24), **options):
    """The caller has put the site's environment in place."""
    root = open_root(site.session, str(site.project))
    app = WindowApp(Options(session=site.session, cwd=site.project, **options), root)
    async with app.run_test(size=size, tooltips=True) as pilot:
        yield Person(pilot)
