"""The ways in. A host translates; the rules are in the actors."""
