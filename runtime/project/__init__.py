"""What people write: settings, roles, trust and the services of a directory."""
