"""What each execution has changed, kept in Callboard's home so that it can be shown and undone."""
