"""The supervisor process, and the clients that launch one."""
