"""The terminal window: a Textual app around one supervisor."""
