"""How the costs grow: with live and stored subagents, and with the size of a history, a prompt and a report."""

import itertools
import json
import secrets
import time
from pathlib import Path

from harness.model import Hold, Use

from .measuring import Samples, fresh_site, memory_mib, print_table, processor_s, rest

LIVE = 256
IDLE_S = 10
PAGE = 32
"""Children in each owner file, as docs/storage.md says."""


def prose(size):
    sentence = 'A sentence about the "work", with a line break and an é.\n'
    return sentence * (size // len(sentence.encode()))


def _stored(site, window, count, samples, repeats):
    """From an idle window's ask to its `submitted`. The other subagents are copies of a real one."""
    name = window.finish(site.script("done"))["name"]
    window.until_free()
    owner_file = site.tree_folder / "owners/root.json"
    content = json.loads(owner_file.read_bytes())
    (record,) = content["children"]
    history = (site.tree_folder / f"histories/{record['id']}.jsonl").read_text()
    for identity in (secrets.token_hex(16) for _ in range(count - 1)):
        content["children"].append(record | {"id": identity, "name": identity})
        (site.tree_folder / f"histories/{identity}.jsonl").write_text(history.replace(record["id"], identity))
    pages = [content["children"][start : start + PAGE] for start in range(0, count, PAGE)]
    owner_file.write_text(json.dumps(content | {"children": pages[0], "more_pages": len(pages) - 1}))
    for number, children in enumerate(pages[1:], 1):
        page = content | {"children": children, "page": number, "directory": None}
        owner_file.with_name(f"root.{number}.json").write_text(json.dumps(page))
    assert len(window.agents()) == count
    for _ in range(repeats):
        rest(site)
        with samples.timing(count):
            window.start(site.script("done"), name, "ask")
        window.report(name)


def lengthen(history, messages):
    """Repeat the messages of a history until it has this many."""
    header, *lines = Path(history).read_text().splitlines(keepends=True)
    copies = ("".join(lines).replace('"call_', f'"call_{copy}_') for copy in range(messages // len(lines)))
    Path(history).write_text(header + "".join(copies))


def _history(site, window, messages, samples, repeats):
    report = window.finish(site.script(Use("ls"), "done"))
    lengthen(report["history"], messages)
    for _ in range(repeats):
        rest(site)
        task = site.script("done")
        with samples.timing(messages):
            assert window.again(report["name"], task)["outcome"] == "completed"
        assert len(task.last.conversation) > messages


def _prompt(site, window, size, samples, repeats):
    for _ in range(repeats):
        rest(site)
        with samples.timing(size):
            assert window.finish(f"{site.script('done')}\n{prose(size)}")["outcome"] == "completed"


def _report(site, window, size, samples, repeats):
    for _ in range(repeats):
        rest(site)
        with samples.timing(size):
            assert window.finish(site.script(prose(size)))["result"] == prose(size)


GROWTH = (
    # What grows; its sizes
    ("Stored subagents: start of a cycle", _stored, (10, 1000, 10_000)),
    ("Messages of history: an ask", _history, (500, 5000)),
    ("Bytes of prompt: a create", _prompt, (400_000, 4_000_000)),
    ("Bytes of report: a create", _report, (400_000, 4_000_000)),
)


def _live_and_idle():
    with fresh_site() as site:
        window, hold = site.open("--max-live", LIVE), Hold()
        window.finish(site.script("done"))
        rest(site)
        at_rest, used = memory_mib(site), processor_s(site)
        time.sleep(IDLE_S)
        used = processor_s(site) - used
        print(f"An idle window, with its spares: {at_rest:.0f} MiB, and {used:.2f} s of processor in {IDLE_S} s.")
        began = time.monotonic()
        for number in range(LIVE):
            window.send("create", name=str(number), prompt=site.script(hold))
        hold.reached(LIVE)
        all_live, memory = time.monotonic() - began, memory_mib(site)
        hold.release()
        completed = sum(window.report(str(number))["outcome"] == "completed" for number in range(LIVE))
        print(f"{LIVE} children: all live after {all_live:.1f} s, in {memory:,.0f} MiB. {completed} completed.\n")


def show(options):
    rows, repeats = [], options.rounds
    for title, scene, sizes in GROWTH:
        samples = Samples()
        for size in sizes:
            with fresh_site() as site:
                scene(site, site.open(), size, samples, repeats)
        times = samples.medians()
        for small, large in itertools.pairwise(sizes):
            ratio = times[large] / times[small]
            rows.append((title, f"{small:,} to {large:,}", times[small], times[large], ratio))
    print_table(("What grows", "Sizes", "Small", "Large", "Ratio"), rows)
    _live_and_idle()
