"""All that touches the user's files. It imports no model library, and its operations take and return plain data."""
