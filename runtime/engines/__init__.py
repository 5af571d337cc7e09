"""What runs a model and its tools inside a worker."""
