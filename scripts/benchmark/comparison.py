"""Gives the same job to Callboard and its peers, and prints the ratios."""

from dataclasses import dataclass

from . import jobs
from .contenders import BY_KEY, Callboard
from .director import Director
from .measuring import Samples, fresh_site, print_table, ratio


@dataclass
class Comparison:
    job: object
    peers: tuple
    in_each_format: bool = False
    needs_children: bool = True
    once_for: tuple = ()
    """Those who take so long over a round that they get only one."""

    def __call__(self, options):
        ours, theirs = {}, {}
        for key in options.only or ("callboard", *self.peers):
            kind, rounds = BY_KEY[key], 1 if key in self.once_for else options.rounds
            if kind is Callboard:
                for wire in options.formats if self.in_each_format else ("chat",):
                    ours[wire] = self._measure(kind, rounds, options, wire)
            elif kind.delegates or not self.needs_children:
                theirs[kind.name] = self._measure(kind, rounds, options)
        _print(ours, theirs)

    def _measure(self, kind, rounds, options, *arguments):
        samples = Samples()
        with fresh_site() as site:
            director = Director(kind(site, *arguments))
            director.contender.launch()
            director.run(int(kind.delegates))  # fills the caches, on disk and in memory
            for _ in range(rounds):
                self.job(director, samples, options)
        return samples.medians()


def _print(ours, theirs):
    rows = []
    for wire, figures in (ours or {"": dict.fromkeys(name for peer in theirs.values() for name in peer)}).items():
        for measure, figure in figures.items():
            others = [peer.get(measure) for peer in theirs.values()]
            rows.append((measure, wire, figure, *(cell for other in others for cell in (other, ratio(figure, other)))))
    print_table(("Measure", "Format", "Callboard", *(cell for name in theirs for cell in (name, "Ratio"))), rows)


_ALONE_TOO = {"in_each_format": True, "needs_children": False}
SCENES = {
    "real-job": Comparison(
        jobs.real_job, ("tintinweb", "pi-subagents"), in_each_format=True, once_for=("pi-subagents",)
    ),
    "long-reply": Comparison(jobs.long_reply, ("pi",), **_ALONE_TOO),
    "paced": Comparison(jobs.paced, ("pi",), once_for=tuple(BY_KEY), **_ALONE_TOO),
    "turn": Comparison(jobs.turn, ("deepagents",), **_ALONE_TOO),
    "late-turn": Comparison(jobs.late_turn, ("pi",), once_for=tuple(BY_KEY), **_ALONE_TOO),
    "delegation": Comparison(jobs.delegation, ("tintinweb", "pi-subagents")),
    "fan-out": Comparison(jobs.fan_out, ("pi-subagents",), once_for=("pi-subagents",)),
    "memory": Comparison(jobs.memory, ("pi-subagents",), once_for=tuple(BY_KEY)),
    "launch": Comparison(jobs.launch, ("pi-subagents",), needs_children=False),
}
