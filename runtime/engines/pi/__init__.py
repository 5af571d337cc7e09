"""The engine that runs each execution in a real Pi, through its RPC mode."""
