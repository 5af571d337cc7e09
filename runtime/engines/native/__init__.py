"""The engine built on Pydantic AI."""
