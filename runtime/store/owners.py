"""Owner files, each listing one parent's direct children. Reading fails closed and repairs nothing."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec import Struct

from ...actors.codec import UNREADABLE, encode
from ...actors.records import ROOT, Record
from .files import damaged, is_symlink, naming, reader, replace_durably
from .history import FORMAT, check_format
from .root import Root

_MAX_DEPTH = 200


class _Versioned(Struct):
    format: int


class OwnerFile(_Versioned, forbid_unknown_fields=True):
    root: str
    owner: str
    parent: str | None
    children: list[Record]
    directory: str | None = None
    """In the root's own file."""


@dataclass
class SavedTree:
    directory: str
    owners: dict[str, dict[str, Record]]
    parents: dict[str, str]
    """Each subagent's owner."""


def write(root: Root, tree: SavedTree, owner: str, children: dict[str, Record]) -> None:
    directory = tree.directory if owner == ROOT else None
    content = OwnerFile(FORMAT, root.key, owner, tree.parents.get(owner), list(children.values()), directory)
    replace_durably(root.owner_file(owner), encode(content))


def saved_directory(root: Root) -> str:
    root.refuse_linked_folders()
    content = _read(root, ROOT, None)
    return (content and content.directory) or root.first_directory


def load(root: Root) -> SavedTree:
    root.refuse_linked_folders()
    with naming(root.folder):
        _refuse_links_below(root.folder)
    tree = SavedTree(root.first_directory, {}, {})
    waiting = [(ROOT, 0)]
    while waiting:
        owner, depth = waiting.pop()
        path = root.owner_file(owner)
        content = _read(root, owner, tree.parents.get(owner))
        if content is None:
            if owner == ROOT:
                break
            raise damaged(path, "is missing, though its parent says that it has children")
        if owner == ROOT:
            tree.directory = content.directory or tree.directory
        children = tree.owners[owner] = {child.name: child for child in content.children}
        known = len(tree.parents)
        tree.parents.update((child.id, owner) for child in content.children)
        if not len(content.children) == len(children) == len(tree.parents) - known or depth > _MAX_DEPTH:
            raise damaged(path, "lists a duplicate or circular identity")
        waiting += [(child.id, depth + 1) for child in content.children if child.has_children]
    return tree


def _read(root: Root, owner: str, parent: str | None) -> OwnerFile | None:
    path, data = root.owner_file(owner), None
    with naming(path), suppress(FileNotFoundError), reader(path) as file:
        data = file.read()
    if data is None:
        return None
    try:
        content = msgspec.json.decode(data, type=OwnerFile)
    except UNREADABLE as error:
        with suppress(*UNREADABLE):
            check_format(path, msgspec.json.decode(data, type=_Versioned).format, "STORE_ERROR")
        raise damaged(path, f"is malformed ({error})") from None
    check_format(path, content.format, "STORE_ERROR")
    if (content.root, content.owner, content.parent) != (root.key, owner, parent):
        raise damaged(path, "belongs to another root, owner or parent")
    return content


def _refuse_links_below(folder: Path | str) -> None:
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_file(follow_symlinks=False):
                continue
            if entry.is_symlink():
                raise is_symlink(entry.path)
            if entry.is_dir():
                _refuse_links_below(entry.path)
