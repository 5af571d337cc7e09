"""Role snapshots, stored once under the hash of their content."""

import msgspec

from ...actors.codec import encode
from ...actors.records import Role
from .files import damaged, naming, reader, replace_durably, short_digest
from .history import FORMAT
from .root import Root


class _Snapshot(msgspec.Struct):
    format: int
    role: Role


def role_hash(role: Role) -> str:
    return short_digest(encode(_Snapshot(FORMAT, role)))


def save_role(root: Root, role: Role) -> None:
    content = encode(_Snapshot(FORMAT, role))
    path = root.role_file(short_digest(content))
    if not path.exists():
        replace_durably(path, content)


def load_role(root: Root, digest: str) -> Role:
    path = root.role_file(digest)
    with naming(path), reader(path) as file:
        content = file.read()
    if short_digest(content) != digest:
        raise damaged(path, "has been changed since it was saved")
    return msgspec.json.decode(content, type=_Snapshot).role
