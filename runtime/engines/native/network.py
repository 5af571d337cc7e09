"""How a worker reaches servers: through the proxies and certificates that the environment names, and no others."""

import os
import ssl
import sys
from contextlib import suppress
from functools import cache

import certifi
import httpx2


def prepare_environment() -> None:
    """For this process's own HTTP clients. Tools get the user's environment as it was."""
    for name, value in list(os.environ.items()):
        if name.lower().endswith("_proxy") and value.startswith("socks://"):  # GNOME's spelling, which httpx refuses
            os.environ[name] = value.replace("socks", "socks5", 1)
    if sys.platform == "darwin":
        # A forked process crashes in the system's proxy and certificate services. Python asks for the first only if
        # the environment has no proxy variable at all, and httpx for the second only if it names no certificates.
        if not (os.environ.get("no_proxy") or os.environ.get("NO_PROXY")):
            os.environ["no_proxy"] = "no-host.invalid"
        if not (os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")):
            os.environ["SSL_CERT_FILE"] = certifi.where()


@cache
def tls_context() -> ssl.SSLContext:
    """Loading the certificates takes longer than all the rest of a mount, so the fork server does it once."""
    prepare_environment()
    return httpx2.create_ssl_context()


def load_certificates() -> None:
    with suppress(OSError):  # for an execution to report
        tls_context()
