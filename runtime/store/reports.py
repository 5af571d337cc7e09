"""The completed reports of a host's requests, kept so that `resume` can give them again."""

from contextlib import suppress
from pathlib import Path

import msgspec

from ...actors.codec import UNREADABLE, encode
from ...actors.messages import Report
from .files import damaged, make_folder, naming, reader, replace_durably, short_digest
from .history import check_format
from .owners import FORMAT
from .root import Root


class _Saved(msgspec.Struct):
    format: int
    report: Report


def file_of(root: Root, name: str, fingerprint: str) -> Path:
    return root.reports / f"{short_digest(name.encode())}-{fingerprint}.json"


def save(root: Root, report: Report, fingerprint: str) -> None:
    with naming(path := file_of(root, report.name, fingerprint)):
        make_folder(path.parent)
    replace_durably(path, encode(_Saved(FORMAT, report)))


def load(root: Root, name: str, fingerprint: str) -> Report | None:
    with naming(path := file_of(root, name, fingerprint)), suppress(FileNotFoundError), reader(path) as file:
        try:
            saved = msgspec.json.decode(file.read(), type=_Saved)
        except UNREADABLE as error:
            raise damaged(path, f"is malformed ({error})") from None
        check_format(path, saved.format, "STORE_ERROR", FORMAT)
        return saved.report
    return None


def remove_all(root: Root, name: str) -> None:
    with naming(pattern := file_of(root, name, "*")):
        for path in pattern.parent.glob(pattern.name):
            path.unlink()
