"""What runs in the caller's process: a `Window`, and its connection to the supervisor that it launches."""
