"""Whether a call may run. `judge` decides; the other modules here only describe paths and command lines."""
