"""What wires up the supervisor's process."""
