"""Which files are likely to hold a secret."""

import os
import re
from contextlib import suppress
from fnmatch import translate

from ..text import HEAD_BYTES

NAMES = (
    *(".env", ".env[!a-z]*", ".envrc*", "*.env", "*.env~", ".dev.vars", ".flaskenv"),
    *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", "*.pem", "*.key", "*.ppk", "*.p8", "*.p12", "*.pfx"),
    *("*.jks", "*.keystore", "*.kdbx", "*.ovpn", "*.tfstate", "*.tfstate.backup", "*.tfvars", "*.tfvars.json"),
    *(".netrc", "_netrc", ".npmrc", ".pypirc", ".pgpass", ".my.cnf", ".htpasswd", ".git-credentials", ".s3cfg"),
    *(".vault-token", ".dockercfg", ".terraformrc", ".mcp.json", "mcp.json", ".secrets", "kubeconfig", "*.kubeconfig"),
    *("credentials", ".credentials.json", "client_secret*.json", "service-account*.json", "service_account*.json"),
    *(f"{stem}.{kind}" for stem in ("secret", "secrets", "credentials") for kind in ("json", "yaml", "yml", "toml")),
)
_NAME = re.compile("|".join(map(translate, NAMES)), re.IGNORECASE)
TEMPLATES = ("example", "sample", "template", "tmpl", "tpl", "dist")
_HARMLESS_NAME = re.compile(rf"(^|[._-])({'|'.join(TEMPLATES)})s?(\.(env|json|md|txt))?$|\.pub$", re.IGNORECASE)
FOLDERS = (
    *(".ssh", ".aws", ".gnupg", ".azure", ".kube", ".secrets", ".password-store"),
    *(".config/gh", ".config/gcloud", ".config/rclone"),
)
PATHS = (
    *(".docker/config.json", ".claude/settings.json", ".claude/settings.local.json"),
    *(".codex/auth.json", ".pi/agent/auth.json"),
)
_PLACE = re.compile(
    rf"/({'|'.join(map(re.escape, FOLDERS))})(/|$)|/({'|'.join(map(re.escape, PATHS))})$"
    r"|/\.git/((modules|worktrees)/.*/)?(config|config\.worktree|credentials|FETCH_HEAD|logs/.*)$",
    re.IGNORECASE,
)
# A line of the key itself must follow, or every program that parses keys would count as one.
_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY( BLOCK)?-----([\s\x22\x27+,]|\\[nr])+([\w-]+: |[A-Za-z0-9+/]{16})")


def is_template(name: str) -> bool:
    """Such as `.env.example`."""
    return _HARMLESS_NAME.search(name) is not None


def has_secret_name(path: str) -> bool:
    name = path.rpartition("/")[2]
    return bool(_PLACE.search(path) or (_NAME.match(name) and not is_template(name)))


def holds_a_key(head: bytes) -> bool:
    return b"PRIVATE KEY" in head and _KEY.search(head) is not None


def is_secret(path: str) -> bool:
    """By its name, or by a private key near its start."""
    if has_secret_name(path) and not (os.path.isdir(path) and not _PLACE.search(path)):
        return True
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return holds_a_key(file.read(HEAD_BYTES))
    return False
