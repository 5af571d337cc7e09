"""`callboard mcp`: a tree of subagents for any MCP client."""
