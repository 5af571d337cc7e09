"""Owner files, each listing one parent's direct children. Reading fails closed and repairs nothing.

A long list goes on in further files, called pages, so that a change rewrites only a few siblings.
"""

import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec import Struct

from ...actors.codec import UNREADABLE, encode
from ...actors.records import ROOT, Record
from .files import damaged, is_symlink, naming, reader, replace_durably
from .history import check_format
from .root import Root

FORMAT = 2
_PAGE_SIZE = 32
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
    page: int = 0
    more_pages: int = 0
    """In a parent's first file."""


@dataclass
class SavedTree:
    directory: str
    owners: dict[str, dict[str, Record]]
    parents: dict[str, str]
    """Each subagent's owner."""
    pages: dict[str, list[list[str]]]
    """The names in each of an owner's files."""


def write(root: Root, tree: SavedTree, owner: str, children: dict[str, Record], changed: Collection[str]) -> None:
    """Save the pages that have, or are to have, the `changed` names."""
    pages = list(tree.pages.get(owner, [[]]))
    known, touched, earlier_count = tree.owners.get(owner, {}), set(), len(pages)
    for name in changed:
        if name in known:
            touched.add(next(number for number in reversed(range(len(pages))) if name in pages[number]))
        else:
            pages += [[]] * (len(pages[-1]) >= _PAGE_SIZE)
            pages[-1] = [*pages[-1], name]
            touched.add(len(pages) - 1)
    if len(pages) > earlier_count or not touched:
        touched.add(0)
    for number in sorted(touched, reverse=True):  # the first file refers to the others, so it is written last
        pages[number] = [name for name in pages[number] if name in children]
        listed, is_first = [children[name] for name in pages[number]], number == 0
        directory = tree.directory if owner == ROOT and is_first else None
        parent, more_pages = tree.parents.get(owner), (len(pages) - 1) * is_first
        content = OwnerFile(FORMAT, root.key, owner, parent, listed, directory, number, more_pages)
        replace_durably(root.owner_file(owner, number), encode(content))
    tree.pages[owner] = pages


def saved_directory(root: Root) -> str:
    root.refuse_linked_folders()
    content = _read(root, ROOT, None)
    return (content and content.directory) or root.first_directory


def load(root: Root) -> SavedTree:
    root.refuse_linked_folders()
    with naming(root.folder):
        _refuse_links_below(root.folder)
    tree = SavedTree(root.first_directory, {}, {}, {})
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
        pages = [content.children]
        for number in range(1, content.more_pages + 1):
            if (page := _read(root, owner, tree.parents.get(owner), number)) is None:
                raise damaged(root.owner_file(owner, number), f"is missing, though {path.name} refers to it")
            pages.append(page.children)
        listed = [child for page in pages for child in page]
        tree.pages[owner] = [[child.name for child in page] for page in pages]
        children = tree.owners[owner] = {child.name: child for child in listed}
        known = len(tree.parents)
        tree.parents.update((child.id, owner) for child in listed)
        if not len(listed) == len(children) == len(tree.parents) - known or depth > _MAX_DEPTH:
            raise damaged(path, "lists a duplicate or circular identity")
        waiting += [(child.id, depth + 1) for child in listed if child.has_children]
    return tree


def _read(root: Root, owner: str, parent: str | None, page: int = 0) -> OwnerFile | None:
    path, data = root.owner_file(owner, page), None
    with naming(path), suppress(FileNotFoundError), reader(path) as file:
        data = file.read()
    if data is None:
        return None
    try:
        content = msgspec.json.decode(data, type=OwnerFile)
    except UNREADABLE as error:
        with suppress(*UNREADABLE):
            check_format(path, msgspec.json.decode(data, type=_Versioned).format, "STORE_ERROR", FORMAT)
        raise damaged(path, f"is malformed ({error})") from None
    check_format(path, content.format, "STORE_ERROR", FORMAT)
    if (content.root, content.owner, content.parent, content.page) != (root.key, owner, parent, page):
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
