"""Everything that is saved: root identity, locks, owner files and histories."""
