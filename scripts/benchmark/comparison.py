"""The same scenes for every contender, timed at the model server."""

import itertools
import re
import threading
import time
from dataclasses import dataclass, field

from harness.model import PATIENCE_S

from . import contenders, responses, targets
from .measuring import Samples, end_processes, fresh_site, memory_mib, print_table, rest

TURNS = 100


@dataclass
class Scene:
    """The parent delegates to `children`. Each reads a file `reads` times and answers, once `may_answer` is set."""

    number: int
    children: int
    reads: int = 0
    before_delegating: object = None
    may_answer: threading.Event = field(default_factory=threading.Event)
    all_in: threading.Event = field(default_factory=threading.Event)
    arrivals: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(0))
    child_requests: list = field(default_factory=list)
    asked_at = delegated_at = answered_at = all_in_at = None


class Director:
    def __init__(self, contender):
        self.contender, self.scenes = contender, itertools.count()
        contender.site.model.choose = self.choose

    def begin(self, children, *, held=False, **options):
        self.scene = Scene(next(self.scenes), children, **options)
        if not held:
            self.scene.may_answer.set()
        return self.scene

    def play(self, scene):
        self.contender.prompt(f"PARENT {scene.number}")
        return scene

    def finish(self, scene):
        scene.may_answer.set()
        assert scene.all_in.wait(PATIENCE_S * 3), f"{self.contender.name} did not finish"
        rest(self.contender.site)
        return scene

    def choose(self, seen):
        scene, first = self.scene, next(text for role, text in seen.conversation if role == "user")
        if "PARENT" not in first:
            return self.as_child(scene, seen, re.search(r"CHILD (\S+)\.", first)[1])
        if scene.asked_at is None:
            scene.asked_at = seen.at
            if scene.before_delegating:
                scene.before_delegating()
            if scene.children:
                calls = [self.contender.delegate(f"CHILD {scene.number}-{each}.") for each in range(scene.children)]
                scene.delegated_at = time.monotonic()
                return calls
        if not scene.children and len(scene.child_requests) < scene.reads:  # bare Pi does the reading itself
            scene.child_requests.append(seen.at)
            return self.read_again(seen)
        found = set(re.findall(rf"FINDING {scene.number}-\d+\.", seen.text("user", "tool")))
        if len(found) == scene.children and not scene.all_in.is_set():
            scene.all_in_at = seen.at
            scene.all_in.set()
        return "Noted."

    def read_again(self, seen):
        assert not seen.results or "small file" in seen.results[-1], seen.results[-1]
        return self.contender.read

    def as_child(self, scene, seen, name):
        scene.child_requests.append(seen.at)
        scene.arrivals.release()
        if len(seen.results) < scene.reads:
            return self.read_again(seen)
        scene.may_answer.wait()
        scene.answered_at = time.monotonic()
        return f"FINDING {name}."


def measure(contender, repeats):
    director, samples = Director(contender), Samples()
    for launch in range(repeats + 1):
        end_processes(contender.site)
        scene, began = director.begin(0), time.monotonic()
        contender.launch()
        director.finish(director.play(scene))
        if launch:  # the first fills the caches on disk
            samples.took("launch", scene.asked_at - began)
    if contender.delegates:
        for _ in range(repeats * 4):
            delegation, report = _delegate_once(director, lambda: None)
            samples.took("delegation", delegation)
            samples.took("report", report)
        samples["memory"].append(_memory(director))
        for children, times in ((8, repeats), (32, 1 if contender.name == "pi-subagents" else repeats)):
            for _ in range(times):
                scene = director.finish(director.play(director.begin(children)))
                samples.took(f"fan-out {children}", scene.all_in_at - scene.delegated_at)
    for _ in range(repeats if contender.delegates else 1):
        requests = director.finish(director.play(director.begin(int(contender.delegates), reads=TURNS))).child_requests
        samples.took("turn", (requests[-1] - requests[0]) / (len(requests) - 1))
    if isinstance(contender, contenders.Callboard):  # with a new conversation, as the delegations had
        end_processes(contender.site)
        contender.launch()
        for _ in range(repeats * 4):
            samples.took("no spare", _delegate_once(director, contender.end_spares)[0])
    return samples.medians()


def _delegate_once(director, before):
    site = director.contender.site

    def while_the_model_thinks():  # a real one takes a while over its reply
        rest(site)
        before()

    scene = director.play(director.begin(1, held=True, before_delegating=while_the_model_thinks))
    assert scene.arrivals.acquire(timeout=PATIENCE_S)
    rest(site)
    director.finish(scene)
    return scene.child_requests[0] - scene.delegated_at, scene.all_in_at - scene.answered_at


def _memory(director, children=8):
    site = director.contender.site
    before = memory_mib(site)
    scene = director.play(director.begin(children, held=True))
    for _ in range(children):
        assert scene.arrivals.acquire(timeout=PATIENCE_S)
    for _ in range(2):
        rest(site)
    during = memory_mib(site)
    director.finish(scene)
    return (during - before) / children


def show(repeats):
    figures = {}
    for contender in contenders.ALL:
        with fresh_site() as site:
            figures[contender.name] = measure(contender(site), repeats)
    figures["Callboard"] |= responses.measure(repeats)
    rows = [(name, *(theirs.get(name) for theirs in figures.values())) for name in figures["Callboard"]]
    print_table(("Measure", *figures), rows)
    targets.show(figures)
