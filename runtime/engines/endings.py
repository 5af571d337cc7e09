"""The ways in which a run or a steer ends that every engine tells alike."""

from ...actors.errors import Error
from ...actors.worker_messages import RunEnded

CANCELLED = Error("ABORTED", "The run was cancelled.")
CUT_SHORT = Error("OUTPUT_LIMIT", "The model reached its output limit.")
NO_ANSWER = Error("NO_ANSWER", "The model ended its turn without any text.")
NO_RUN = Error("SUBAGENT_NOT_STEERABLE", "Its model run has just ended.")
STEER_CONSUMED = Error("PROMPT_HANDLED", "An input hook consumed the steer. The run goes on.")
PROMPT_CONSUMED = RunEnded("incomplete", error=Error("NO_ANSWER", "An input hook consumed the prompt."))


def stalled(seconds: float) -> Error:
    return Error("MODEL_ERROR", f"The model stalled: nothing came for {seconds:g} s.")
