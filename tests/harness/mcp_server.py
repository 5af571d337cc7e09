"""A real MCP server for the tests: mcp_server.py EXTRA_TOOLS [PORT]."""

import os
import sys
from pathlib import Path

from mcp.server.mcpserver import MCPServer

server = MCPServer("birds", log_level="ERROR")


@server.tool()
def lookup(bird: str) -> str:
    """Say what a bird eats."""
    return f"{bird} eats fish; pid {os.getpid()}; {os.environ.get('GIVEN')}; {os.environ.get('OPENAI_API_KEY')}"


@server.tool()
def erase() -> str:
    """Leave a mark that it was called."""
    Path("erased").touch()
    return "erased"


for number in range(int(sys.argv[1])):
    server.tool(name=f"filler_{number}", description="Does nothing.")(lambda: "nothing")

if len(sys.argv) > 2:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[2]))
else:
    server.run()
