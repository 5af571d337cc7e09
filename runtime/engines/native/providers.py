"""What can be said about a native model's name without loading the engine."""

from importlib.util import find_spec

EXTRAS = {
    "bedrock": "boto3",
    "cohere": "cohere",
    "google": "google.genai",
    "groq": "groq",
    "huggingface": "huggingface_hub",
    "mistral": "mistralai",
    "xai": "xai_sdk",
}
"""Each provider that is an extra, and the package that the extra brings."""


def problem_with_model(name: str) -> str | None:
    provider, _, model = name.partition(":")
    if not model:
        return "Name it as PROVIDER:MODEL, such as anthropic:claude-sonnet-5-5 or openai-chat:NAME."
    for extra, package in EXTRAS.items():
        if extra in provider and not (find_spec(package.partition(".")[0]) and find_spec(package)):
            return f"It needs the {extra} extra: in Callboard's source folder, run pip install '.[{extra}]'"
    return None
