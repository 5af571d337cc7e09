"""The work that contenders are compared on. Each function adds one round's samples, timed at the model server."""

import time
from statistics import median

from .contenders import Callboard
from .measuring import end_processes, memory_mib, processor_s, rest

TURNS = 100


def _workers(director):
    """Bare Pi has no children, and does the work itself."""
    return int(director.contender.delegates)


def real_job(director, samples, _options):
    job = director.run(8, reads=25, pieces=200, file_bytes=4000)
    samples.took("Eight children, 25 turns each", job.all_in_at - job.delegated_at)


def long_reply(director, samples, _options):
    job = director.run(_workers(director), answer_pieces=5000)
    at, text = (job.all_in_at, job.reported) if job.children else director.contender.process.last_run
    if isinstance(director.contender, Callboard) or not job.children:  # other parents may be shown only its start
        assert job.answer in text, "the reply did not arrive whole"
    samples.took("A reply of 5,000 pieces", at - job.answer.began_at)


def paced(director, samples, options):
    """From before the first piece until the request that follows the last, over all of the contender's processes."""
    before = []

    def note_processor():
        rest(director.site)
        before.append(processor_s(director.site))

    work = {"reads": 1, "pieces": options.paced_pieces, "paced": True, "before_reading": note_processor}
    job = director.play(director.begin(_workers(director), held=True, **work))
    director.until_ready(job)
    samples.took(f"Processor time of {job.pieces:,} paced pieces", processor_s(director.site) - before[0])
    director.finish(job)


def turn(director, samples, _options):
    (times,) = director.run(_workers(director), reads=TURNS).requests.values()
    samples.took(f"A turn, over {TURNS} reads", (times[-1] - times[0]) / TURNS)


def late_turn(director, samples, _options):
    (times,) = director.run(_workers(director), reads=260, file_bytes=1000).requests.values()
    samples.took("A turn after 250 reads", median(times[late + 1] - times[late] for late in range(250, 260)))


def _delegate_once(director, before=lambda: None):
    def while_the_model_thinks():  # a real one takes a while over its reply
        rest(director.site)
        before()

    job = director.play(director.begin(1, held=True, before_delegating=while_the_model_thinks))
    director.until_ready(job)
    rest(director.site)
    ((first_request,),) = director.finish(job).requests.values()
    return first_request - job.delegated_at, job.all_in_at - job.answered_at


def delegation(director, samples, _options):
    for _ in range(2):
        until_request, until_report = _delegate_once(director)
        samples.took("Delegation", until_request)
        samples.took("Report", until_report)
    if isinstance(director.contender, Callboard):
        samples.took("Delegation with no spare ready", _delegate_once(director, director.contender.end_spares)[0])


def fan_out(director, samples, _options):
    for children in (8, 32):
        job = director.run(children)
        samples.took(f"Fan-out of {children}", job.all_in_at - job.delegated_at)


def memory(director, samples, _options):
    before = memory_mib(director.site)
    job = director.play(director.begin(8, held=True))
    director.until_ready(job)
    for _ in range(2):
        rest(director.site)
    samples["Memory per live child (MiB)"].append((memory_mib(director.site) - before) / job.children)
    director.finish(job)


def launch(director, samples, _options):
    end_processes(director.site)
    job, began = director.begin(0), time.monotonic()
    director.contender.launch()
    director.finish(director.play(job))
    samples.took("Launch to first request", job.asked_at - began)
