"""`resume`: knowing a request again, and answering it with the report that it has already had."""

import hashlib
from collections.abc import Iterable

import msgspec

from .errors import Error, RefusedError, error_of
from .messages import Ask, Create, Report, Work
from .model_text import NOTE_TAG
from .ports import Ports, Snapshot
from .signals import Envelope

GO_ON = f"{NOTE_TAG} Your last task was not finished. Go on with it from where you were, and give your whole answer."

_ABOUT_THE_ATTEMPT = ("id", "max_turns", "timeout_s", "leave_room", "resume", "stream", "judge_output", "traceparent")


def fingerprint(request: Create | Ask, snapshot: Snapshot) -> str:
    """Fields that are not set are left out, so that a later version's new ones change nothing."""
    fields = {
        name: value
        for name, value in msgspec.structs.asdict(request).items()
        if name not in _ABOUT_THE_ATTEMPT and value is not None and value is not False
    }
    role = snapshot.role(request) if isinstance(request, Create) else None
    return hashlib.sha256(msgspec.json.encode([fields, role], order="sorted")).hexdigest()[:32]


def as_ask(create: Create) -> Ask:
    """Its subagent has the model already."""
    kept = {name: getattr(create, name) for name in Work.__struct_fields__ if name not in ("model", "thinking")}
    return Ask(**kept)


def resumes(envelope: Envelope) -> bool:
    return isinstance(envelope.request, Work) and envelope.request.resume and envelope.sender is None


def saved_reports(envelopes: Iterable[Envelope], ports: Ports) -> dict[Envelope, Report | Error | None]:
    """This needs no lock, so a long batch is replayed without the tree being loaded for each request."""
    found: dict[Envelope, Report | Error | None] = {}
    snapshot = None
    for envelope in envelopes:
        request = envelope.request
        assert isinstance(request, Create | Ask)
        try:
            snapshot = snapshot or ports.planner.snapshot((ports.store.directory(),), None)
            found[envelope] = ports.store.saved_report(request.name, fingerprint(request, snapshot))
        except (RefusedError, OSError) as failure:
            found[envelope] = error_of(failure)
    return found
