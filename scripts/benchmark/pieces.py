"""Makes the scripted model stream a reply as real servers do: each piece is an event, in an HTTP chunk of its own."""

import dataclasses
import json
import time

from harness.model import _Handler
from harness.wire_formats import FORMATS

PER_SECOND = 100
_MARK = "<piece>"


class Pieces(str):
    """Text for a step. It is sent in one burst, or `paced`. `began_at` is when its first piece was due."""

    def __new__(cls, count, *, first="Well", paced=False):
        # Short, so that 5,000 fit in the part of a report that a parent is shown at once.
        pieces = [first, *(f" {number % 100:02}" for number in range(1, count))]
        self = super().__new__(cls, "".join(pieces))
        self.pieces, self.paced, self.began_at = pieces, paced, None
        return self


def _chunk(event):
    data = event.encode()
    return b"%x\r\n%b\r\n" % (len(data), data)


def _chunks(wire, reply, pieces):
    """What comes before the text, the pieces, and what comes after. Events are filled in, which costs little."""
    events = list(wire.stream(dataclasses.replace(reply, text=_MARK)))
    place = next(index for index, event in enumerate(events) if _MARK in event)
    opening = next(event for event in wire.stream(dataclasses.replace(reply, text=_MARK, calls=[])) if _MARK in event)
    later = opening.replace('"role": "assistant", ', "")
    filled = [
        _chunk((later if index else opening).replace(_MARK, json.dumps(piece)[1:-1]))
        for index, piece in enumerate(pieces)
    ]
    # In the chat format, the harness puts the calls in the same event as the text.
    calls = [events[place].replace(f'"role": "assistant", "content": "{_MARK}", ', "")] * (events[place] != opening)
    ending = [*calls, *events[place + 1 :], ""]
    return b"".join(map(_chunk, events[:place])), filled, b"".join(map(_chunk, ending))


class PieceByPiece(_Handler):
    _pending = None

    def _reply(self, step, model):
        reply = super()._reply(step, model)
        parts = step if isinstance(step, list) else [step]
        self._pending = next(((reply, part) for part in parts if isinstance(part, Pieces)), None)
        return reply

    def _send(self, status, kind, text, missing=0, **headers):
        pending, self._pending = self._pending, None
        if pending and kind == "text/event-stream":
            self._stream(*pending)
        else:
            super()._send(status, kind, text, missing, **headers)

    def _stream(self, reply, text):
        wire = FORMATS[self.path.partition("?")[0].rpartition("/")[2]]
        opening, pieces, ending = _chunks(wire, reply, text.pieces)
        head = b"HTTP/1.1 200 Scripted\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
        text.began_at = time.monotonic()
        if not text.paced:
            self.wfile.write(b"".join((head, opening, *pieces, ending)))
            return
        self.wfile.write(head + opening)
        for number, piece in enumerate(pieces):
            time.sleep(max(0, text.began_at + number / PER_SECOND - time.monotonic()))
            self.wfile.write(piece)
        self.wfile.write(ending)
