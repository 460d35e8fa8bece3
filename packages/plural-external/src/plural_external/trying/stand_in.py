"""The least that a Job does for one episode: serve its files, and keep its trace and answer."""

import asyncio
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from plural.protocol import atif, channel, jsontext, limits, messages
from plural.protocol.errors import InputError, TooLargeError
from plural_external.episode.link import Reply

_OK = Reply(200, b"{}")
_NO_ACTIONS = {"observation": {"error": "This Task has no actions."}, "done": False}


class StandIn:
    def __init__(self, instructions: str, files: Sequence[Path], seconds: float) -> None:
        self.files = {f"task-resources/{path.name}": path for path in files}
        if len(self.files) < len(files):
            raise InputError("Two of the files have the same name. Rename one.")
        self.seconds = seconds
        self.start = messages.EpisodeStart(
            episode_id=f"try-{secrets.token_hex(6)}",
            task=messages.TaskBrief(name="try", instructions=instructions),
            files=list(self.files),
            token=secrets.token_urlsafe(32),
            deadline=(datetime.now(UTC) + timedelta(seconds=seconds)).isoformat(),
            max_turns=100,
        )
        self.finished = asyncio.Event()
        self.finish = messages.Finish()
        self.trace: Any = None
        self.trace_refusal: str | None = None

    def handle(self, head: channel.Head, body: bytes) -> Reply:
        """Answer one request, described as on the channel."""
        token = head.get("token", "").encode(errors="replace")
        if self.finished.is_set() or not secrets.compare_digest(token, self.start.token.encode()):
            return Reply.refusal(401, "The token is wrong, or its episode has ended.")
        try:
            match head["op"]:
                case "act":
                    return Reply(200, jsontext.dumps(_NO_ACTIONS))
                case "file" if head.get("name") in self.files:
                    with self.files[head["name"]].open("rb") as file:
                        file.seek(head.get("offset", 0))
                        return Reply(200, file.read(channel.FILE_CHUNK_BYTES))
                case "trace":
                    self._keep_trace(body)
                    return _OK
                case "finish":
                    self._end(jsontext.parse(body, what="The answer", limit=limits.ANSWER_BYTES))
                    return _OK
        except InputError as error:
            return Reply.refusal(413 if isinstance(error, TooLargeError) else 422, str(error))
        return Reply.refusal(404, "There is nothing by that name in this episode.")

    def take_first_reply(self, body: bytes) -> None:
        """Anything but an answer, or a reason for giving up, only accepts the episode."""
        try:
            reply = jsontext.loads(body)
            self._end(reply)
            if reply.get("trace") is not None:
                self._keep_trace(jsontext.dumps(reply["trace"]))
        except InputError:
            pass

    def _end(self, body: Any) -> None:
        self.finish = messages.Finish.from_body(body)
        self.finished.set()

    def _keep_trace(self, body: bytes) -> None:
        try:
            document = jsontext.parse(body, what="The trace", limit=limits.TRACE_BYTES)
            in_progress = atif.read(document).facts().in_progress
        except InputError as error:
            self.trace_refusal = str(error)
            raise
        if not in_progress or self.trace is None or atif.read(self.trace).facts().in_progress:
            self.trace, self.trace_refusal = document, None
