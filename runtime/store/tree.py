"""One root's store: taking its locks, and the looks that need none."""

import os
import secrets
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import msgspec

from ...actors.codec import UNREADABLE
from ...actors.errors import Code, RefusedError, error_of
from ...actors.messages import Holder, LockState, Report, Tree
from ...actors.news import Untold, untold
from ...actors.records import ROOT, Record, Running, as_shown, info, no_such_child, walk
from . import figures, lock, owners, reports
from .cycle import Cycle, EndLeftovers
from .files import damaged, make_folder, naming, open_private, reader
from .root import Root


class TreeStore:
    def __init__(self, root: Root, end_leftovers: EndLeftovers = lambda _: None, move_to: str | None = None) -> None:
        """`move_to` is where the root goes if its own directory is gone."""
        self.root, self._end_leftovers, self._move_to = root, end_leftovers, move_to
        self.window = secrets.token_hex(4)
        self.scratch: str | None = None
        self._signing = threading.Lock()
        self._own_signatures: dict[Path, Holder] = {}

    def lock_tree(self) -> lock.HeldLock:
        return self._take(self.root.tree_lock, _scope_in_use)

    def begin_cycle(self) -> Cycle:
        held = self.lock_tree()
        try:
            return Cycle(self.root, held, self._end_leftovers, self._move_to)
        except BaseException:
            held.release()
            raise

    def begin_turn(self) -> lock.HeldLock:
        if self.root.hosted:
            raise RefusedError("INVALID_ARGUMENT", "This session belongs to a host, which runs its root agent itself.")
        if not self.root.session_file.exists():
            raise damaged(self.root.session_file, "has been deleted or moved. Open another session to go on.")
        return self._take(self.root.turn_lock, _turn_in_use)

    def _take(self, path: Path, refusal: Callable[[Holder | None], RefusedError]) -> lock.HeldLock:
        self.root.refuse_linked_folders()
        with naming(self.root.folder):
            make_folder(self.root.folder)
        with self._signing:
            if held := lock.try_lock(path, self.scratch):
                self._own_signatures[path] = held.holder
        if held:
            self.root.make_listed()
            return held
        raise refusal(lock.winner(path))

    def refuse_if_held(self) -> None:
        state, holder = self._look()
        if state == "other":
            raise _scope_in_use(holder)

    def directory(self) -> str:
        saved = owners.saved_directory(self.root)
        return self._move_to if self._move_to and not os.path.isdir(saved) else saved

    def move_if_stranded(self) -> None:
        """For a root turn, which starts no cycle."""
        if self._move_to and not os.path.isdir(owners.saved_directory(self.root)):
            self.begin_cycle().release()

    def status(self) -> Tree:
        try:
            (state, holder), tree = self._snapshot()
        except RefusedError as damage:
            try:
                state, holder = self._look()
            except RefusedError:  # nobody can take a lock file that is itself damaged
                state, holder = "free", None
            return Tree(state, (), None if state == "free" else holder, error_of(damage))
        held = state != "free"
        running = figures.running(holder) if held else {}
        agents = tuple(
            info(path, each, self.history_path(each), None, running) for path, each in walk(tree.owners, lambda _: held)
        )
        return Tree(state, agents, holder if held else None)

    def child(self, name: str) -> Record:
        (state, _), tree = self._snapshot()
        children = {name: as_shown(each, live=state != "free") for name, each in tree.owners.get(ROOT, {}).items()}
        if found := children.get(name):
            return found
        raise no_such_child(name, children.values())

    def history_path(self, record: Record) -> str:
        return self.root.history(record.id)

    def output(self, record: Record) -> object:
        with naming(path := self.root.output_file(record.id)), reader(path) as file:
            try:
                return msgspec.json.decode(file.read(), type=dict[str, object])["output"]
            except (*UNREADABLE, KeyError) as error:
                raise damaged(path, f"is malformed ({error})") from None

    def save_report(self, report: Report, fingerprint: str) -> None:
        reports.save(self.root, report, fingerprint)

    def has_report(self, name: str, fingerprint: str) -> bool:
        return os.path.exists(reports.file_of(self.root, name, fingerprint))

    def saved_report(self, name: str, fingerprint: str) -> Report | None:
        return reports.load(self.root, name, fingerprint)

    def note_progress(self, running: Running) -> None:
        figures.save_running(self.scratch, running)

    def note_root_activity(self, activity: str | None) -> None:
        figures.save_root_activity(self.scratch, activity)

    def latest_turn(self) -> str:
        """The tag of the changes since the user's last prompt."""
        with suppress(OSError, ValueError), reader(self.root.folder / "latest-turn") as file:
            return bytes.fromhex(file.read().decode()).hex() or "none"
        return "none"

    def note_latest_turn(self, tag: str) -> None:
        with naming(path := self.root.folder / "latest-turn"), open(path, "wb", opener=open_private) as file:
            file.write(tag.encode())

    def news_for_root(self) -> Untold | None:
        """A window delivers the reports of its own work, so only what other windows have left is news."""
        (state, holder), tree = self._snapshot()
        children = [each for each in tree.owners.get(ROOT, {}).values() if each.window != self.window]
        if state == "other":  # and what that window is doing now, it will deliver itself
            since = datetime.fromisoformat(holder.since).timestamp() if holder else 0
            children = [each for each in children if each.updated < since]
        return self.news(children)

    def news(self, children: Iterable[Record]) -> Untold | None:
        receipts: set[str] = set()
        with naming(self.root.receipts), suppress(FileNotFoundError):
            receipts = set(os.listdir(self.root.receipts))
        return untold(filter(None, (as_shown(each, live=False) for each in children)), receipts)

    def acknowledge(self, receipts: Iterable[str]) -> None:
        with suppress(OSError):  # at worst, a parent is told of an ending twice
            self.root.receipts.mkdir(0o700, exist_ok=True)
            for receipt in receipts:
                os.close(open_private(self.root.receipts / receipt, os.O_WRONLY | os.O_CREAT))

    def _look(self) -> tuple[LockState, Holder | None]:
        self.root.refuse_linked_folders()
        with self._signing:
            held, holder = lock.look(self.root.tree_lock)
            mine = holder is not None and holder == self._own_signatures.get(self.root.tree_lock)
        if not held:
            return "free", holder
        return "mine" if mine else "other", holder

    def _snapshot(self) -> tuple[tuple[LockState, Holder | None], owners.SavedTree]:
        """What a saved `running` means depends on the lock, so read again if that changed hands meanwhile."""
        after = self._look()
        for _ in range(5):
            before, tree, after = after, owners.load(self.root), self._look()
            if before == after:
                break
        return after, tree


def _in_use(code: Code, doing: str, holder: Holder | None) -> RefusedError:
    return RefusedError(code, f"{doing} another window{f' ({lock.describe_holder(holder)})' if holder else ''}.")


def _scope_in_use(holder: Holder | None) -> RefusedError:
    return _in_use("ROOT_SCOPE_IN_USE", "The tree is in use by", holder)


def _turn_in_use(holder: Holder | None) -> RefusedError:
    return _in_use("ROOT_TURN_IN_USE", "The root is answering in", holder)
