"""Streams as a Python caller gets them: what one costs, and how many can keep up at once."""

import asyncio
import bisect
import itertools
import time
from statistics import median, quantiles

from callboard.actors import Create, Text
from callboard.runtime import AsyncWindow
from harness.model import Hold

from .measuring import Samples, fresh_site, open_in_python, print_table, rest
from .pieces import PER_SECOND, Pieces

STREAM_S = 4
BEHIND_MS = 500
"""Children have fallen behind if more than one piece in a hundred reaches the caller later than this."""


def show_one(options):
    samples = Samples()
    with fresh_site() as site, open_in_python(site) as window:
        window.run(Create(name="first", prompt=str(site.script("done"))))
        for number in range(options.rounds):
            rest(site)
            reply = Pieces(5000)
            assert window.run(Create(name=f"run {number}", prompt=str(site.script(reply)))).result == reply
            samples.took("`run`: report", time.monotonic() - reply.began_at)
            rest(site)
            events = window.stream(Create(name=f"stream {number}", prompt=str(site.script(reply))))
            texts = [(time.monotonic(), event.text) for event in events if isinstance(event, Text)]
            samples.took("`stream`: report", time.monotonic() - reply.began_at)
            samples.took("`stream`: first text", texts[0][0] - reply.began_at)
            assert "".join(text for _, text in texts) == reply
    print_table(("From the first of 5,000 pieces until", "Time"), samples.medians().items())


async def _delays(window, name, prompt, reply):
    """How long after it was due each piece reached the caller."""
    events = window.stream(Create(name=name, prompt=str(prompt)))
    texts = [(time.monotonic(), event.text) async for event in events if isinstance(event, Text)]
    assert "".join(text for _, text in texts) == reply, f"{name} lost text"
    received = list(itertools.accumulate(len(text) for _, text in texts))
    ends = enumerate(itertools.accumulate(map(len, reply.pieces)))
    return [texts[bisect.bisect_left(received, end)][0] - reply.began_at - number / PER_SECOND for number, end in ends]


async def _stream_together(site, children):
    replies = [Pieces(STREAM_S * PER_SECOND, paced=True) for _ in range(children)]
    holds = [Hold(reply) for reply in replies]

    def start_together():  # so that starting processes is no part of it
        for hold in holds:
            hold.reached()
        rest(site)
        for hold in holds:
            hold.release()
        return time.process_time()

    async with open_in_python(site, AsyncWindow, max_live=children * 2) as window:
        streams = [_delays(window, str(index), site.script(hold), hold.then) for index, hold in enumerate(holds)]
        used, *delays = await asyncio.gather(asyncio.to_thread(start_together), *streams)
        return [delay * 1000 for each in delays for delay in each], (time.process_time() - used) * 1000


def show_many(options):
    rows = []
    for children in options.streams:
        with fresh_site() as site:
            delays, own_time = asyncio.run(_stream_together(site, children))
        late = quantiles(delays, n=100)[-1]
        rows.append((str(children), median(delays), late, own_time, "yes" if late <= BEHIND_MS else "no"))
        if late > BEHIND_MS:
            break
    heading = (f"Children at {PER_SECOND} pieces a second", "Median delay", "99th percentile")
    print_table((*heading, "Processor time of server and caller", f"Within {BEHIND_MS} ms"), rows)
