"""`callboard mcp` spoken to line by line, for what the SDK's client will not send."""

import json

from .site import CALLBOARD, Served


class RawClient(Served):
    def __init__(self, site, **environment):
        super().__init__([CALLBOARD, "mcp"], cwd=site.project, env=site.env | environment)
        site.windows.append(self)
        self.rpc("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo={"name": "t", "version": "1"})
        self.notify("initialized")

    def hear(self, line):
        super().hear(line and line | {"type": "rpc"})

    def rpc(self, method, **params):
        self.latest_id = next(self._ids)
        self._send(id=self.latest_id, method=method, params=params)
        return self.reply(self.latest_id)["result"]

    def notify(self, what, **params):
        self._send(method=f"notifications/{what}", params=params)

    def _send(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
