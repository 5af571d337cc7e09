"""The first process in a sandbox, which starts its commands. It imports little, and nothing of Callboard's.

Its socket takes `run` with a command's text and pipes, and a signal's number for that command or for everything.
It answers with the command's exit status, and whether anything is still running.
"""

import _signal as signals  # type: ignore[import-not-found]
import _socket as sockets
import os
import select
import sys


def main() -> None:
    channel = sockets.socket(fileno=int(sys.argv[1]))
    os.set_inheritable(channel.fileno(), False)
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signals.set_wakeup_fd(wake)
    signals.signal(signals.SIGCHLD, lambda *_: None)
    signals.signal(signals.SIGINT, signals.SIG_DFL)  # the first process is sent no signal that it does not handle
    channel.send(b"ready")
    command, is_ending = 0, False
    while True:
        if channel.fileno() in select.select([channel.fileno(), woken], [], [])[0]:
            message, passed, _, _ = channel.recvmsg(64, 256, sockets.MSG_CMSG_CLOEXEC)
            if not message:
                return
            if passed:
                command = start(*memoryview(passed[0][2]).cast("i"))
            else:
                is_ending |= message.startswith(b"all")
                send_signal(-1 if is_ending else -command, int(message.split()[-1]))
        else:
            os.read(woken, 4096)
        status, others_run = reap(command)
        if status is not None:
            channel.send(b"%d %d" % (status, others_run))
        if is_ending and not others_run:
            return


def start(text: int, output: int, errors: int) -> int:
    arguments = ["bash", "-c", "--", os.fsdecode(os.pread(text, 2**22, 0))]
    moves = [(os.POSIX_SPAWN_DUP2, output, 1), (os.POSIX_SPAWN_DUP2, errors, 2)]
    restored = (signals.SIGPIPE, signals.SIGXFSZ)
    try:
        os.chdir(sys.argv[2])
        return os.posix_spawnp("bash", arguments, os.environ, file_actions=moves, setsid=True, setsigdef=restored)
    except OSError as error:
        os.write(errors, f"bash could not be started: {error}".encode())
        return os.fork() or os._exit(127)
    finally:
        for descriptor in (text, output, errors):
            os.close(descriptor)


def send_signal(target: int, number: int) -> None:
    try:
        if target:
            os.kill(target, number)
    except ProcessLookupError:
        pass


def reap(command: int) -> tuple[int | None, bool]:
    status = None
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == command:
                status = os.waitstatus_to_exitcode(ended[1])
    except ChildProcessError:
        return status, False
    return status, True


if __name__ == "__main__":
    main()
