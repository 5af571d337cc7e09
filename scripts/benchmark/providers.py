"""What it costs to use a provider that no setting or role names, so that nothing has loaded it ahead."""

import time

from .contenders import MODELS
from .measuring import Samples, fresh_site, print_table, rest


def _measure(default_model, rounds):
    samples = Samples()
    with fresh_site() as site:
        site.env["CALLBOARD_MODEL"] = default_model
        window = site.open()
        assert window.finish(site.script("done"))["outcome"] == "completed"
        for execution in ("first", *["later"] * rounds):
            rest(site)
            began, task = time.monotonic(), site.script("done")
            assert window.finish(task, model=MODELS["anthropic"])["result"] == "done"
            assert "max_tokens" in task.last.body, "the request was not in Anthropic's format"
            samples.took(execution, task.last.at - began)
    return samples.medians().values()


def show(options):
    cases = (("The default model's", MODELS["anthropic"]), ("Named by no setting", MODELS["chat"]))
    rows = [(title, *_measure(model, options.rounds)) for title, model in cases]
    print_table(("Provider: create until first request", "First execution", "Later ones"), rows)
