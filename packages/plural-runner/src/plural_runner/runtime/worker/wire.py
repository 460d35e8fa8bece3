"""What the Job and a worker say to each other.

Both ways, a message is one line of JSON, and lines that are ready together are sent together:

    [CALL, OP, KEY, PAYLOAD, BLOB]      KEY names a Trial or check; BLOB is a digest or null
    [CALL, VALUE, FAULT]                a call numbered 0 gets no reply
"""


def joined(messages: list[bytes]) -> bytes:
    return b"\n".join(messages) + b"\n"


class Splitter:
    def __init__(self) -> None:
        self.unfinished = bytearray()

    def feed(self, data: bytes) -> bytes:
        """Return the messages that *data* completes as one JSON list, to be parsed at once."""
        whole, newline, rest = data.rpartition(b"\n")
        if newline and self.unfinished:
            whole, self.unfinished = bytes(self.unfinished) + whole, bytearray()
        self.unfinished += rest
        return b"[%b]" % whole.replace(b"\n", b",")
