"""The supervisor process: one window, speaking JSON Lines on standard input and output."""

import gc
import logging
import os
import resource
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import NoReturn

from ...actors.codec import encode
from ...actors.errors import RefusedError
from ...actors.mailbox import tell
from ...actors.messages import PROTOCOL, Close, Notice, Ready, Refused
from ...actors.ports import Ports
from ...actors.signals import Envelope
from ...actors.supervisor import Supervisor
from ...actors.worker_messages import INSIDE_WORKER
from ..options import Options
from ..project.projects import Projects
from ..project.rules import problem_with_rule
from ..project.trust import project_folder
from ..store.files import home, write_all
from ..store.root import Root, new_session_file, open_root
from ..store.tree import TreeStore
from ..workers import system
from ..workers.cluster.clusters import Clusters
from ..workers.fork_server import ForkServer
from ..workers.launcher import ProcessLauncher
from .forecast import forecast
from .inbox import listen, take_standard_streams
from .outbox import Outbox
from .planner import WindowPlanner
from .removal import remove_root
from .shutdown import Shutdown

_FLUSH_PATIENCE_S = 5.0


def serve(options: Options) -> NoReturn:
    logging.basicConfig(format="callboard: %(levelname)s: %(message)s")
    requests, output = take_standard_streams()
    shutdown = Shutdown()
    try:
        root = _open(options)
    except RefusedError as refusal:
        write_all(output, encode(Refused(refusal.code, refusal.message)) + b"\n")
        sys.exit(1)
    outbox = Outbox(output, shutdown.ask_to_close)
    store = TreeStore(root, partial(system.end_marked, INSIDE_WORKER), options.directory() if options.cwd else None)
    directory = root.first_directory
    with suppress(RefusedError):  # a damaged store is for requests to report
        directory = store.directory()
    outbox.put(Ready(PROTOCOL, root.session_id, str(root.session_file), os.getpid(), directory))

    notify_once: Callable[[str], None] = lru_cache(maxsize=1024)(lambda message: outbox.put(Notice(message)))
    if options.cwd and options.directory() != directory:
        notify_once(f"This root works in {directory}, where it was made, and not in {options.directory()}.")
    projects = Projects(root.home, notify_once, project_folder(options.directory()) if options.trust else None)
    server = _start_fork_server(options, projects, root, directory)
    store.scratch = server.scratch
    launcher = ProcessLauncher(server)
    planner = WindowPlanner(options, store, projects, notify_once, Clusters(launcher, server.scratch))
    ports = Ports(store, planner, launcher)
    attended = not options.unattended
    supervisor = Supervisor.start(
        ports,
        outbox.put,
        shutdown.ended,
        attended=attended,
        root_agent=options.root_agent,
        host_holds_reports=options.holds_reports,
    )
    listening = (requests, supervisor, outbox, shutdown.ask_to_close)
    threading.Thread(target=listen, args=listening, name="inbox", daemon=True).start()

    gc.freeze()  # what is loaded by now lasts, and would make full collections both slow and rare
    while (orderly := shutdown.wait()) is None:
        tell(supervisor, Envelope(Close(), lambda _: None))
    server.close()
    if options.throwaway:
        with suppress(RefusedError):
            remove_root(root)
    outbox.flush(_FLUSH_PATIENCE_S)
    os._exit(0 if orderly else 1)  # without joining threads that are blocked on the host


def _open(options: Options) -> Root:
    directory = options.directory()
    for rule in options.allow:
        if problem := problem_with_rule(rule):
            raise RefusedError("INVALID_ARGUMENT", f"The rule {rule!r} would allow nothing: {problem}.")
    if options.throwaway:
        if options.session:
            raise RefusedError("INVALID_ARGUMENT", "A throwaway root has no --session.")
        return open_root(home() / "throwaway" / new_session_file().name, directory)
    if not options.session:
        raise RefusedError("ROOT_SESSION_NOT_PERSISTENT", "Subagents need a saved session: pass --session FILE.")
    return open_root(Path(options.session), directory, options.session_id)


def _start_fork_server(options: Options, projects: Projects, root: Root, directory: str) -> ForkServer:
    os.environ["CALLBOARD_HOME"] = str(projects.home)  # a relative one would move when the directory changes
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # each live subagent takes a few descriptors
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10240)), hard))
    return ForkServer(forecast(options, projects, root, directory))
