"""Workspaces on the nodes of a Ray cluster. Only the gateway and the nodes import Ray."""
