"""What the tests, the chaos run and the benchmark share."""
