"""The fork server, and the keeper and worker of each execution."""
