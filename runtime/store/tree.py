"""One root's store: taking its locks, and the looks that need none."""

import threading
from collections.abc import Callable
from pathlib import Path

from ...actors.errors import Code, RefusedError, error_of
from ...actors.messages import AgentInfo, Answer, Holder, LockState, Tree
from ...actors.model_text import children_text
from ...actors.records import Record, walk
from . import history, lock, owners
from .cycle import EndLeftovers, HeldTree
from .files import damaged, make_folder, naming
from .root import Root


class TreeStore:
    def __init__(self, root: Root, end_leftovers: EndLeftovers = lambda _: None) -> None:
        self.root, self._end_leftovers = root, end_leftovers
        self._signing = threading.Lock()
        self._own_signatures: dict[Path, Holder] = {}

    def lock_tree(self) -> lock.HeldLock:
        return self._take(self.root.tree_lock, _scope_in_use)

    def begin_cycle(self) -> HeldTree:
        held = self.lock_tree()
        try:
            return HeldTree(self.root, held, self._end_leftovers)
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
            if held := lock.try_lock(path):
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
        return owners.saved_directory(self.root)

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
        agents = tuple(
            AgentInfo(path, record.role, shown, self.history_path(record), record.updated)
            for path, record, shown in walk(tree.owners, lambda _: held)
        )
        return Tree(state, agents, holder if held else None)

    def answer(self, name: str, offset: int) -> Answer:
        (lock_state, _), tree = self._snapshot()
        children = []
        for path, record, state in walk(tree.owners, lambda _: lock_state != "free"):
            if path == (name,):
                return Answer(state, self.saved_answer(record)[offset:])
            if len(path) == 1:
                children.append(AgentInfo(path, record.role, state, "", record.updated))
        raise RefusedError("SUBAGENT_NOT_FOUND", f"There is no subagent {name!r}. {children_text(children)}")

    def history_path(self, record: Record) -> str:
        return self.root.history(record.id)

    def saved_answer(self, record: Record) -> str:
        path = self.history_path(record)
        history.inspect(path, record.id, self.root.key)
        return history.saved_answer(path, record.latest_from)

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
