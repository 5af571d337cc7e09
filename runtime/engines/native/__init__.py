"""The engine built on Pydantic AI."""

import os

# Callboard contacts only what the user configured.
os.environ["PYDANTIC_AI_NO_VERSION_CHECK"] = os.environ["PYDANTIC_AI_NO_BANNER"] = "1"
