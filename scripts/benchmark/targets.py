"""What Callboard has to reach, and what it aims at, as ratios to another figure of the same run."""

from .measuring import print_table

TARGETS = (
    # Its measure; whose figure it is set against, and which; must; aim
    ("delegation", "tintinweb", "delegation", 1, 1 / 2),
    ("no spare", "pi-subagents", "delegation", 1 / 12, 1 / 25),
    ("report", "pi-subagents", "report", 1 / 2, 1 / 4),
    ("fan-out 8", "pi-subagents", "fan-out 8", 1 / 12, 1 / 25),
    ("fan-out 32", "pi-subagents", "fan-out 32", 1 / 12, 1 / 25),
    ("memory", "pi-subagents", "memory", 1 / 5, 1 / 10),
    ("turn", "deepagents", "turn", 3 / 4, None),
    ("turn", "bare Pi", "turn", None, 1 / 2),
    ("ready", "pi-subagents", "launch", 1 / 3, 1 / 6),
    ("status", "pi-subagents", "launch", 1 / 3, 1 / 6),
    ("help", "pi-subagents", "launch", 1 / 3, 1 / 6),
    ("launch", "pi-subagents", "launch", 1.5, 1),
    ("refusal", "Callboard", "round trip", 5, 2),
)


def verdict(ratio, limit):
    return limit and f"{_ratio(limit)}: {'met' if ratio <= limit else 'missed'}"


def _ratio(ratio):
    return f"1/{1 / ratio:.3g}" if ratio <= 0.5 else f"{ratio:.3g}"


def show(figures):
    rows = []
    for measure, other, theirs, must, aim in TARGETS:
        ratio = figures["Callboard"][measure] / figures[other][theirs]
        rows.append((measure, f"{other}: {theirs}", _ratio(ratio), verdict(ratio, must), verdict(ratio, aim)))
    print_table(("Measure", "Against", "Ratio", "Must", "Aim"), rows)
