"""Getting one request through to a real model server: retrying it, mending it and making it fit."""
