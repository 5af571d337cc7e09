"""How each provider spells a conversation and a streamed reply."""

import json
from dataclasses import dataclass

TOKENS_IN, TOKENS_OUT = 1000, 50


@dataclass
class Reply:
    number: int
    model: str
    text: str
    calls: list
    ending: str
    thinking: str = ""

    @property
    def finished(self):
        return self.ending in ("stop", "length")


def _plain(content):
    return content if isinstance(content, str) else "\n".join(block.get("text", "") for block in content or ())


def _typed(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"


class Chat:
    usage = (("prompt_tokens", TOKENS_IN), ("completion_tokens", TOKENS_OUT), ("total_tokens", TOKENS_IN + TOKENS_OUT))

    def read(self, body):
        messages = body["messages"]
        conversation = [(each["role"].replace("developer", "system"), _plain(each.get("content"))) for each in messages]
        calls = [call["id"] for each in messages for call in each.get("tool_calls") or ()]
        return conversation, calls, [each["tool_call_id"] for each in messages if each["role"] == "tool"]

    def _message(self, reply):
        calls = [
            {"index": index, "id": identity, "type": "function", "function": {"name": name, "arguments": arguments}}
            for index, (identity, name, arguments) in enumerate(reply.calls)
        ]
        return {"role": "assistant", "content": reply.text} | ({"tool_calls": calls} if calls else {})

    def _envelope(self, reply, kind, choice, *, last):
        choice |= {"index": 0, "finish_reason": ("tool_calls" if reply.calls else reply.ending) if last else None}
        envelope = {"id": f"r{reply.number}", "object": kind, "created": 1, "model": reply.model, "choices": [choice]}
        return envelope | ({"usage": dict(self.usage)} if last else {})

    def whole(self, reply):
        return self._envelope(reply, "chat.completion", {"message": self._message(reply)}, last=True)

    def chunks(self, deltas, finish, model):
        for delta, reason in [*((delta, None) for delta in deltas), ({}, finish)]:
            chunk = {
                "id": "r",
                "object": "chat.completion.chunk",
                "created": 1,
                "model": model,
                "usage": dict(self.usage),
            }
            chunk["choices"] = [{"index": 0, "delta": delta, "finish_reason": reason}]
            yield f"data: {json.dumps(chunk)}\n\n"
        yield "data: [DONE]\n\n"

    def stream(self, reply):
        thoughts = [({"reasoning_content": reply.thinking}, False)] * bool(reply.thinking)
        for delta, last in [*thoughts, (self._message(reply), False)] + [({}, True)] * reply.finished:
            yield f"data: {json.dumps(self._envelope(reply, 'chat.completion.chunk', {'delta': delta}, last=last))}\n\n"
        if reply.ending == "error":
            yield f"data: {json.dumps({'error': {'message': 'The engine died.', 'code': 500}})}\n\n"
        if reply.finished or reply.ending == "error":
            yield "data: [DONE]\n\n"


class Responses:
    def read(self, body):
        conversation, calls, results = [("system", body.get("instructions") or "")], [], []
        for item in body["input"]:
            if item.get("type") == "function_call_output":
                results.append(item["call_id"])
                conversation.append(("tool", _plain(item["output"])))
            elif item.get("type") == "function_call":
                calls.append(item["call_id"])
                conversation += [("assistant", "")] * (conversation[-1][0] != "assistant")
            else:
                conversation.append((item["role"].replace("developer", "system"), _plain(item["content"])))
        return conversation, calls, results

    def stream(self, reply):
        response = {"id": f"resp_{reply.number}", "object": "response", "created_at": 1, "model": reply.model}
        yield _typed("response.created", response=response | {"status": "in_progress", "output": []})
        if reply.thinking:
            place = {"item_id": f"rs_{reply.number}", "output_index": 0, "summary_index": 0}
            yield _typed("response.reasoning_summary_text.delta", delta=reply.thinking, **place)
        if reply.text:
            place = {"item_id": f"msg_{reply.number}", "output_index": 0, "content_index": 0}
            yield _typed("response.output_text.delta", delta=reply.text, **place)
        for index, (identity, name, arguments) in enumerate(reply.calls, 1):
            item = {"type": "function_call", "id": f"fc_{identity}", "call_id": identity, "name": name}
            yield _typed("response.output_item.added", output_index=index, item=item | {"arguments": arguments})
        if reply.ending == "error":
            failed = {
                "status": "failed",
                "output": [],
                "error": {"code": "server_error", "message": "The engine died."},
            }
            yield _typed("response.failed", response=response | failed)
        if reply.finished:
            details = {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
            usage = {"input_tokens": TOKENS_IN, "output_tokens": TOKENS_OUT, "total_tokens": TOKENS_IN + TOKENS_OUT}
            status = "completed" if reply.ending == "stop" else "incomplete"
            why = {"incomplete_details": {"reason": "max_output_tokens"}} if status == "incomplete" else {}
            done = response | why | {"status": status, "output": [], "usage": usage | details}
            yield _typed(f"response.{status}", response=done)


class Anthropic:
    def read(self, body):
        conversation, calls, results = [("system", _plain(body.get("system")))], [], []
        for message in body["messages"]:
            content = message["content"]
            blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
            calls += [block["id"] for block in blocks if block["type"] == "tool_use"]
            for block in blocks:
                if block["type"] == "tool_result":
                    results.append(block["tool_use_id"])
                    conversation.append(("tool", _plain(block["content"])))
            conversation.append((message["role"], _plain(blocks)))
        return conversation, calls, results

    def stream(self, reply):
        message = {"id": f"msg_{reply.number}", "type": "message", "role": "assistant", "model": reply.model}
        usage = {"input_tokens": TOKENS_IN, "output_tokens": 0}
        yield _typed("message_start", message=message | {"content": [], "usage": usage})
        blocks = [({"type": "text", "text": ""}, {"type": "text_delta", "text": reply.text})] * bool(reply.text)
        if reply.thinking:
            start = {"type": "thinking", "thinking": "", "signature": ""}
            blocks.insert(0, (start, {"type": "thinking_delta", "thinking": reply.thinking}))
        for identity, name, arguments in reply.calls:
            start = {"type": "tool_use", "id": identity, "name": name, "input": {}}
            blocks.append((start, {"type": "input_json_delta", "partial_json": arguments}))
        for index, (start, delta) in enumerate(blocks):
            yield _typed("content_block_start", index=index, content_block=start)
            yield _typed("content_block_delta", index=index, delta=delta)
            yield _typed("content_block_stop", index=index)
        if reply.ending == "error":
            yield _typed("error", error={"type": "overloaded_error", "message": "Overloaded"})
        if reply.finished:
            reason = "tool_use" if reply.calls else {"stop": "end_turn", "length": "max_tokens"}[reply.ending]
            yield _typed("message_delta", delta={"stop_reason": reason}, usage={"output_tokens": TOKENS_OUT})
            yield _typed("message_stop")


FORMATS = {"completions": Chat(), "responses": Responses(), "messages": Anthropic()}
