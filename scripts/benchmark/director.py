"""Plays the model's part, for a parent and its children, in the same way for every contender."""

import itertools
import re
import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field

from harness.model import PATIENCE_S

from .measuring import rest
from .pieces import Pieces


@dataclass
class Job:
    """The parent delegates to `children`, or with none does the work itself.

    The work is `reads` turns, each of `pieces` streamed pieces and a read of another file of `file_bytes`. Then, once
    `may_answer` is set, comes an answer of `answer_pieces`.
    """

    number: int
    children: int
    reads: int = 0
    file_bytes: int = 240
    pieces: int = 0
    paced: bool = False
    answer_pieces: int = 1
    before_delegating: object = None
    before_reading: object = None
    may_answer: threading.Event = field(default_factory=threading.Event)
    all_in: threading.Event = field(default_factory=threading.Event)
    ready_to_answer: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(0))
    requests: dict = field(default_factory=lambda: defaultdict(list))
    """When each worker's requests came."""
    asked_at = delegated_at = answered_at = all_in_at = answer = reported = failure = None

    def note(self, turn):
        return f"notes/{self.number}-{turn}.txt"

    def end_of(self, turn):
        return f"End of note {self.number}-{turn}."


class Director:
    def __init__(self, contender):
        self.contender, self.site, self._numbers = contender, contender.site, itertools.count()
        self.site.model.choose = self._choose

    def begin(self, children, *, held=False, **options):
        job = self.job = Job(next(self._numbers), children, **options)
        line = "A line of a file, forty bytes in length\n"
        for turn in range(job.reads):
            self.site.file(job.note(turn), line * (job.file_bytes // len(line) - 1) + job.end_of(turn) + "\n")
        if not held:
            job.may_answer.set()
        return job

    def play(self, job):
        self.contender.prompt(f"PARENT {job.number}")
        return job

    def until_ready(self, job):
        for _ in range(job.children or 1):
            assert job.ready_to_answer.acquire(timeout=PATIENCE_S * 3), f"{self.contender.name} did not get there"
            assert not job.failure, job.failure

    def finish(self, job):
        job.may_answer.set()
        assert job.all_in.wait(PATIENCE_S * 3), f"{self.contender.name} did not finish"
        rest(self.site)
        assert not job.failure, job.failure
        counts = [len(times) for times in job.requests.values()]
        assert counts == [job.reads + 1] * (job.children or 1), f"{self.contender.name} made {counts} requests"
        return job

    def run(self, children, **options):
        return self.finish(self.play(self.begin(children, **options)))

    def _choose(self, seen):
        job = self.job
        try:
            first = next(text for role, text in seen.conversation if role == "user")
            if "PARENT" in first:
                return self._as_parent(job, seen)
            return self._work(job, seen, re.search(r"CHILD (\S+)\.", first)[1])
        except Exception as error:  # this is the server's thread, so the failure is handed to the one that waits
            job.failure = f"{self.contender.name}: {error!r}"
            job.all_in.set()
            job.ready_to_answer.release()
            return "Stop."

    def _as_parent(self, job, seen):
        if job.all_in.is_set():
            return "Noted."
        if job.asked_at is None:
            job.asked_at = seen.at
            if job.before_delegating:
                job.before_delegating()
            if job.children:
                calls = [self.contender.delegate(f"CHILD {job.number}-{each}.") for each in range(job.children)]
                job.delegated_at = time.monotonic()
                return calls
        if not job.children:
            step = self._work(job, seen, "parent")
            if step is job.answer:
                job.all_in.set()
            return step
        text = seen.text("user", "tool")
        ended_badly = re.search(r"\[subagent report\].*: (?!completed)\w+\n.*", text)
        assert not ended_badly, ended_badly[0]
        if len(set(re.findall(rf"FINDING {job.number}-\d+\.", text))) == job.children:
            job.all_in_at, job.reported = seen.at, text
            job.all_in.set()
        return "Noted."

    def _work(self, job, seen, name):
        turn = len(job.requests[name])
        job.requests[name].append(seen.at)
        if turn:
            results = seen.results
            assert len(results) >= turn, "the history was cut"
            assert job.end_of(turn - 1) in results[-1], results[-1][:300]
        if turn < job.reads:
            if job.before_reading:
                job.before_reading()
            read = self.contender.read(job.note(turn))
            return [Pieces(job.pieces, paced=job.paced), read] if job.pieces else read
        if job.pieces:
            assert seen.text("assistant").count(Pieces(job.pieces)) >= job.reads, "streamed text was lost"
        answer = Pieces(job.answer_pieces, first=f"FINDING {name}.")
        job.ready_to_answer.release()
        job.may_answer.wait()
        job.answer, job.answered_at = answer, time.monotonic()
        return answer
