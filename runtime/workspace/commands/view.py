"""What a sandbox sees. It starts from nothing, and is given the system, the toolchains and its own directory."""

import glob
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from ....actors.permissions import Permissions
from ....actors.worker_messages import INSIDE_WORKER
from ..checkpoints.scanning import Item, Scan
from ..git import git_folder
from ..permissions.judge import Judge
from ..permissions.places import is_within
from ..worktrees import withheld
from .git_attributes import info_with_secrets_as_binary

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib*", "/etc", "/opt", "/nix", "/gnu", "/snap", "/sys", "/home/linuxbrew")
_SYSTEM_SECRETS = (
    *("/etc/*shadow*", "/etc/sudoers*", "/etc/ssh", "/etc/ssl/private", "/etc/letsencrypt", "/etc/krb5.keytab"),
    *("/etc/environment", "/etc/wireguard", "/etc/NetworkManager", "/etc/apt/auth.conf*", "/etc/kubernetes"),
    *("/etc/rancher", "/etc/docker", "/etc/mysql/debian.cnf", "/etc/pip.conf", "/etc/npmrc", "/etc/security/opasswd"),
)
_TOOLCHAINS = (
    *(".pyenv", ".virtualenvs", ".cache/pypoetry/virtualenvs", ".conda/envs", "*conda3", "miniforge3", "micromamba"),
    *(
        ".local/bin",
        ".local/lib",
        ".local/pipx",
        ".local/share/pipx",
        ".local/share/uv/python",
        ".local/share/uv/tools",
    ),
    *(".local/share/virtualenvs", ".local/share/mise", ".local/share/pnpm", ".local/share/fnm", ".asdf", ".pixi"),
    *(".nvm", ".volta", ".bun", ".deno", ".cache/node/corepack", ".cache/ms-playwright"),
    *(".rustup", ".cargo/bin", ".cargo/registry", ".cargo/git", ".cargo/config.toml", "go/bin", "go/pkg", "sdk"),
    *(".sdkman", ".m2/repository", ".rbenv", ".rvm", ".gem/ruby", ".dotnet", ".ghcup", ".opam", ".nix-profile"),
    *(".gitconfig", ".config/git/config", ".config/git/ignore", ".config/git/attributes", ".gitignore_global"),
)
_VARIABLES = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "TZ", "LANG", "LANGUAGE", "LC_*", "CI", "NO_COLOR"),
    *("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHON*", "PYENV_*", "NODE_PATH", "NODE_ENV", "NODE_OPTIONS", "NVM_*", "ASDF_*"),
    *("CARGO_HOME", "RUSTUP_*", "RUST*FLAGS", "GOPATH", "GOROOT", "GOFLAGS", "JAVA_HOME", "GEM_HOME", "GEM_PATH"),
    *(
        "CC",
        "CXX",
        "CFLAGS",
        "CXXFLAGS",
        "CPPFLAGS",
        "LDFLAGS",
        "*LIBRARY_PATH",
        "CPATH",
        "PKG_CONFIG_PATH",
        INSIDE_WORKER,
    ),
)
_CREDENTIAL_IN_A_URL = re.compile(rb"(?<=://)[^/\s@]+@")
_CREDENTIAL_LINE = re.compile(rb"(?im)^.*(extraheader|token|passw|secret|helper|sslkey|cookiefile)\w*\s*=.*$")
_DEPENDENCIES = (".venv", "venv", "node_modules")
_DEPENDENCY_CACHES = (".cache", ".vite", ".vite-temp")


@dataclass(frozen=True)
class Guarded:
    """A path in the directory that a command must not change, or not even see."""

    name: str
    is_hidden: bool
    is_folder: bool
    inode: int


def guarded(judge: Judge, name: str, item: Item, *, may_be_large: bool = False) -> Guarded | None:
    is_hidden = item.note == "socket" or judge.is_private(name, holds_a_key=item.note == "key")
    if not (is_hidden or (item.note == "large" and not may_be_large) or judge.access(name) != "open"):
        return None
    return Guarded(name, is_hidden, os.path.isdir(f"{judge.places.top}/{name}"), item.inode)


def environment(users: Mapping[str, str], added: tuple[str, ...]) -> dict[str, str]:
    def is_harmless(name: str, value: str) -> bool:
        is_credential = re.search("TOKEN|SECRET|PASSW|KEY|AUTH", name) or _CREDENTIAL_IN_A_URL.search(
            os.fsencode(value)
        )
        return not is_credential and any(fnmatchcase(name, each) for each in _VARIABLES)

    kept = {
        n: value for n, value in users.items() if is_harmless(n, value) or any(fnmatchcase(n, each) for each in added)
    }
    return kept | {"TMPDIR": "/tmp", "GIT_OPTIONAL_LOCKS": "0"}


class View:
    """The mounts, as bubblewrap's arguments. Later ones cover earlier ones."""

    def __init__(self, judge: Judge, permissions: Permissions, variables: Mapping[str, str], scratch: Path) -> None:
        self._judge, self._permissions, self._scratch = judge, permissions, scratch
        self._top, self._home = judge.places.top, os.path.realpath(Path.home())
        self.arguments = ["--dev", "/dev", "--proc", "/proc", "--bind", f"{scratch}/tmp", "/tmp"]
        self._visible: list[str] = []
        self._copies = 0
        self._hidden_files: list[str] = []
        for home in dict.fromkeys([self._home, str(Path.home())]):
            self.arguments += ["--bind", f"{scratch}/home", home]
        for path in _existing(_SYSTEM):
            showing = self._showing(path)
            self.arguments += ["--symlink", os.readlink(path), path] if os.path.islink(path) else showing
        main = permissions.worktree.repository if permissions.worktree else None
        if main and os.path.isdir(main) and not any(is_within(each, main) for each in (self._home, "/tmp", "/usr/bin")):
            self.arguments += ["--tmpfs", main]
        else:
            main = None
        for path in self._toolchains(variables):
            if not any(is_within(path, shown) for shown in self._visible):
                self.arguments += self._showing(path)
        self._show_repository()
        for path in permissions.sandbox.writable:
            self.arguments += ["--dev-bind-try" if is_within(path, "/dev") else "--bind-try", path, path]
            self._visible.append(path)
        if main and permissions.worktree:
            self._stand_in_for(main, permissions.worktree.path)
        self._hide_elsewhere()
        self.arguments += ["--bind", self._top, self._top]
        self._visible.append(self._top)
        for path in permissions.readable[:1]:
            self.arguments += ["--ro-bind-try", path, path]

    def pin_folders_above(self, names: list[str]) -> None:
        """Or a guarded file could be moved with its folder. A mount point cannot be, even one that is covered."""
        folders = {f"{self._top}/{folder}" for name in names for folder in Path(name).parents[:-1]}
        if pinned := sorted(filter(os.path.isdir, folders), reverse=True):
            for folder in pinned:
                self.arguments += ["--tmpfs", folder]
            self.arguments += ["--bind", self._top, self._top]

    def _stand_in_for(self, main: str, worktree: str) -> None:
        """A worktree borrows what is installed in the main checkout, whose paths then lead to the worktree's files."""
        for name in _DEPENDENCIES:
            path = f"{main}/{name}"
            is_installed = name == "node_modules" or os.path.exists(f"{path}/pyvenv.cfg")
            if is_installed and os.path.isdir(path) and not (os.path.islink(path) or self._judge.is_private(name)):
                self.arguments += self._showing(path)
                if name == "node_modules":  # which Node looks for in every folder above
                    above = os.path.dirname(worktree)
                    self.arguments += ["--tmpfs", above, "--symlink", path, f"{above}/{name}"]
        for name in os.listdir(worktree):
            if not any(is_within(shown, f"{main}/{name}") for shown in (*self._visible, worktree)):
                self.arguments += ["--symlink", f"{worktree}/{name}", f"{main}/{name}"]

    def guard(self, paths: list[Guarded], top: str | None = None) -> None:
        covered: list[str] = []
        self._hidden_files += (f"{top or self._top}/{each.name}" for each in paths if each.is_hidden)
        for each in sorted(paths, key=lambda each: each.name.split("/")):
            path = os.path.realpath(f"{top or self._top}/{each.name}")  # a symlink is guarded where it leads
            if not (os.path.exists(path) and self._is_visible(path)) or any(is_within(path, c) for c in covered[-1:]):
                continue
            if each.is_hidden:
                self._hide(path)
                covered.append(path)
            elif top is None and is_within(path, self._top):
                self.arguments += ["--ro-bind", path, path]
                if path.endswith("/node_modules"):
                    self._allow_caches_in(path)
            if each.name.rpartition("/")[2] == ".git":
                self._hide_credentials_of_git(Path(path))
                if each.name != ".git":
                    self._hide_lines_from_git(os.path.dirname(path))
        self._hide_credentials_of_git(self._shared_git)
        if top is None:
            self._hide_lines_from_git(self._top)

    def _showing(self, path: str) -> list[str]:
        self._visible.append(path)
        is_a_setting = os.path.isfile(path) and re.search("config", os.path.basename(path))
        return ["--ro-bind", self._without_credentials(path) if is_a_setting else path, path]

    def _is_visible(self, path: str) -> bool:
        return any(is_within(path, shown) for shown in self._visible)

    def _toolchains(self, variables: Mapping[str, str]) -> Iterator[str]:
        found = [*_existing([f"{glob.escape(self._home)}/{each}" for each in _TOOLCHAINS]), sys.base_prefix]
        found += [os.path.dirname(os.path.realpath(sys.executable)), *self._permissions.sandbox.readable]
        found += (variables.get(name, "") for name in ("RUSTUP_HOME", "JAVA_HOME", "GOROOT", "VIRTUAL_ENV"))
        if cargo := variables.get("CARGO_HOME"):
            found += (f"{cargo}/{each}" for each in ("bin", "registry", "git"))
        for entry in variables.get("PATH", "").split(os.pathsep):
            above = os.path.dirname(entry.rstrip("/"))
            is_an_installation = any(
                os.path.exists(f"{above}/{each}") for each in ("pyvenv.cfg", "conda-meta", "include")
            )
            is_an_installation |= os.path.basename(entry) == "shims"  # of a version manager, such as pyenv
            found.append(above if is_an_installation and above != f"{self._home}/.local" else entry)
        for path in (spelling for each in found if os.path.isabs(each) for spelling in (os.path.realpath(each), each)):
            holds_too_much = any(is_within(each, path) for each in (self._home, self._top, "/tmp"))
            if os.path.exists(path) and not holds_too_much and not is_within(path, self._top):
                yield os.path.normpath(path)

    def _show_repository(self) -> None:
        """Git must find the checkout that the directory is in, and the folder that a worktree shares."""
        self._shared_git = Path("/nowhere")
        with suppress(OSError, ValueError):
            if not (folders := git_folder(self._top)) or is_within(self._home, str(folders[0])):
                return
            checkout, self._shared_git = str(folders[0]), folders[2]
            self.arguments += self._showing(str(self._shared_git))
            if self._permissions.worktree:
                self._hidden_files += (f"{checkout}/{name}" for name in withheld(checkout))
            if checkout != self._top:
                self.arguments += self._showing(checkout)
                judge, passed_over = Judge(checkout, self._permissions), (self._top, self._permissions.home)
                listed = Scan(checkout, passed_over, None, {}).state.items()
                items = (
                    (os.fsdecode(at) + name, item) for at, folder in listed for name, item in folder.decoded().items()
                )
                self.guard([found for name, item in items if (found := guarded(judge, name, item))], checkout)

    def _hide_elsewhere(self) -> None:
        permissions = self._permissions
        hidden = (
            *_existing(_SYSTEM_SECRETS),
            *self._judge.restricted_outside(),
            permissions.home,
            permissions.session_file,
        )
        for path in map(os.path.realpath, hidden):
            if os.path.exists(path) and self._is_visible(path) and not is_within(path, self._top):
                self._hide(path)

    def _hide(self, path: str) -> None:
        if os.path.isdir(path):
            self.arguments += ["--tmpfs", path] + ["--remount-ro", path] * (not is_within(self._top, path))
        else:
            self.arguments += ["--ro-bind", f"{self._scratch}/empty", path]

    def _hide_credentials_of_git(self, folder: Path) -> None:
        if not folder.is_dir():
            return
        for at in (folder, *folder.glob("modules/*"), *folder.glob("modules/*/*"), *folder.glob("worktrees/*")):
            for path in filter(os.path.isfile, (at / "config", at / "config.worktree", at / "FETCH_HEAD")):
                self.arguments += ["--ro-bind", self._without_credentials(str(path)), str(path)]
            if (at / "logs").is_dir():  # a reflog quotes the addresses that were pulled from
                self._hide(str(at / "logs"))

    def _hide_lines_from_git(self, directory: str) -> None:
        with suppress(OSError, ValueError):
            if not ((folders := git_folder(directory)) and self._is_visible(str(folders[2]))):
                return
            checkout, info = str(folders[0]), folders[2] / "info"
            info.mkdir(exist_ok=True)  # a mount needs its place
            if not info.is_symlink():
                hidden = (os.path.relpath(path, checkout) for path in self._hidden_files if is_within(path, checkout))
                self.arguments += [
                    "--ro-bind",
                    str(info_with_secrets_as_binary(info, hidden, self._scratch)),
                    str(info),
                ]

    def _without_credentials(self, path: str) -> str:
        self._copies += 1
        copy = self._scratch / f"setting-{self._copies}"
        copy.write_bytes(_CREDENTIAL_LINE.sub(b"", _CREDENTIAL_IN_A_URL.sub(b"", Path(path).read_bytes())))
        return str(copy)

    def _allow_caches_in(self, dependencies: str) -> None:
        for path in (f"{dependencies}/{name}" for name in _DEPENDENCY_CACHES):
            with suppress(OSError):
                if not os.path.islink(path):
                    os.makedirs(path, exist_ok=True)
                    self.arguments += ["--tmpfs", path]


def _existing(patterns: "tuple[str, ...] | list[str]") -> list[str]:
    return [path for pattern in patterns for path in sorted(glob.glob(pattern))]
