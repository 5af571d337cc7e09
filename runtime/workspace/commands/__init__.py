"""Running commands: in the sandbox, or as the user."""
