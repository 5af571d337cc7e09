"""How soon Callboard answers when it needs no engine."""

from harness.model import Hold

from .measuring import Samples, fresh_site, print_table, rest


def show(options):
    samples, repeats = Samples(), options.rounds
    with fresh_site() as site:
        first = site.open()
        first.finish(site.script("done"))
        for _ in range(repeats):
            rest(site)
            with samples.timing("ready"):
                window = site.open()
            window.close()
            for name, arguments in (("status", ("status", "--session", site.session)), ("help", ("--help",))):
                with samples.timing(name):
                    assert site.command(*arguments).returncode == 0
        first.start(site.script(Hold()))
        second, empty = site.open(), site.open(session=site.folder / "empty.jsonl")
        rest(site)
        for _ in range(repeats * 20):
            with samples.timing("refusal"):
                assert second.code("create", name="a", prompt="x") == "ROOT_SCOPE_IN_USE"
            with samples.timing("round trip"):
                assert empty.status()["agents"] == []
    print_table(("Measure", "Time"), samples.medians().items())
