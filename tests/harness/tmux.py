"""A program in a real terminal, on a tmux server of the site's own."""

import contextlib

from .site import eventually


class Pane:
    def __init__(self, site):
        self._site = site

    def tmux(self, *words):
        return self._site.command("-S", self._site.folder / "tmux", *words, program="tmux").stdout

    @property
    def screen(self):
        return self.tmux("capture-pane", "-p")

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def sees(self, text, pressing=None):
        try:
            eventually(lambda: text in self.screen or (pressing and self.press(pressing)), repr(text))
        except AssertionError as error:
            raise AssertionError(f"{error}, with this on screen:\n{self.screen}") from None


@contextlib.contextmanager
def in_tmux(site, *command, size=(80, 24)):
    pane = Pane(site)
    pane.tmux("new-session", "-d", "-x", size[0], "-y", size[1], *command)
    try:
        yield pane
    finally:
        pane.tmux("kill-server")
