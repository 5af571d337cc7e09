"""What real servers refuse, and in which words. A habit looks at a request, and may return a failure."""

import base64
import itertools
import json
import re

from .model import Fail

PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


def refusal(message, status=400):
    return Fail(status, body={"error": {"message": message, "type": "invalid_request_error"}})


OVERFLOWS = {
    "llama.cpp": refusal("request (3031 tokens) exceeds the available context size (2048 tokens), try increasing it"),
    "llama.cpp, shared cache": refusal("Context size has been exceeded.", 500),
    "vLLM": refusal("The decoder prompt (length 9000) is longer than the maximum model length of 8192."),
    "Ollama": refusal("prompt too long; exceeded max context length by 12 tokens"),
    "LM Studio": Fail(400, body={"error": "Trying to keep the first 9000 tokens when context the overflows."}),
    "TGI": refusal("Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096.", 422),
    "Anthropic": refusal("prompt is too long: 213462 tokens > 200000 maximum"),
    "a proxy": Fail(413, body={}),
    "unknown words": refusal("Das passt nicht."),
}


def window_of(characters, overflow=OVERFLOWS["llama.cpp"]):
    return lambda seen: (
        overflow if len(json.dumps(seen.body.get("messages") or seen.body["input"])) > characters else None
    )


def refusing(pattern, failure):
    return lambda seen: failure if re.search(pattern, json.dumps(seen.body)) else None


def text_only(failure):
    return refusing(r'"type": "(image|image_url|input_image)"', failure)


def one_system_message(seen):
    if "system" in [role for role, _ in seen.conversation[1:]]:
        return refusal("Jinja Exception: System message must be at the beginning.", 500)
    return None


def strict_roles(seen):
    for before, after in itertools.pairwise(role for role, _ in seen.conversation):
        if after == "user" and before in ("user", "tool"):
            return refusal(f"Unexpected role 'user' after role {before!r}")
    return None


def strict_calls(seen):
    for call in (call for message in seen.body["messages"] for call in message.get("tool_calls") or ()):
        if not re.fullmatch("[A-Za-z0-9]{9}", call["id"]):
            return refusal(f"Tool call id was {call['id']} but must be a-z, A-Z, 0-9, with a length of 9.")
    return None
