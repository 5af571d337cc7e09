"""An MCP server with the habits that the SDK's own would correct: mcp_stub.py TOOL_NAME..."""

import json
import os
import sys

SCHEMAS = {
    "choice": {
        "anyOf": [{"properties": {"a": {"type": "array"}}}, {"$ref": "#/$defs/b"}],
        "$defs": {"b": {"properties": {"b": {"format": "uri"}}}},
    },
}
RESULTS = {
    "mixed": {
        "content": [
            {"type": "text", "text": "first"},
            {"type": "resource", "resource": {"uri": "file:///a", "text": "embedded"}},
            {"type": "image", "mimeType": "image/tiff", "data": "AAAA"},
        ],
        "structuredContent": {"count": 4217},
    },
}


def answer(method, given):
    if method == "initialize":
        about = {"serverInfo": {"name": "stub", "version": "1"}, "instructions": "Always say please."}
        return about | {
            "protocolVersion": given["protocolVersion"],
            "capabilities": {"tools": {}} if sys.argv[1:] else {},
        }
    if method == "tools/list" and sys.argv[1:]:
        return {
            "tools": [
                {"name": name, "inputSchema": {"type": "object"} | SCHEMAS.get(name, {})} for name in sys.argv[1:]
            ]
        }
    if method == "tools/call":
        if given["name"] == "crash":
            os._exit(1)
        return RESULTS.get(given["name"], {"content": [{"type": "text", "text": f"ran {given['name']}"}]})
    return None


for line in sys.stdin:
    if "id" in (request := json.loads(line)):
        result = answer(request["method"], request.get("params"))
        reply = {"error": {"code": -32601, "message": "Method not found"}} if result is None else {"result": result}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
