"""The link to a baseline Agent: a model in a tool loop, which the Job runs itself.

Its actions and its answer pass the same desk as an External Agent's, and so the same limits.
"""

import asyncio
from typing import Any

from plural.protocol import codec, jsontext
from plural.protocol.errors import InputError
from plural.protocol.messages import EpisodeStart, Finish, Urls, refusal_reason
from plural_runner.definitions.agent import Agent
from plural_runner.episode import desk
from plural_runner.episode.live import LiveEpisode
from plural_runner.episode.rules import RefusalError
from plural_runner.job.link import NotAcceptedError, StartReply
from plural_runner.models import files, harness
from plural_runner.models.client import RETRIES, ModelClient
from plural_runner.models.conversation import Conversation
from plural_runner.models.errors import ModelError, OutageError, RefusedError
from plural_runner.models.replies import CHAT, Completion, ToolCall, completion_of

# Reading a file costs no turn, and nor does a call that can't be parsed. A model gets this many
# replies beyond one for each turn and each file, so that it can't run up a bill until the deadline.
SPARE_REPLIES = 50
_CUT_OFF = {
    "length": "The model reached its token limit before it answered. Raise max_tokens.",
    "content_filter": "The provider's content filter withheld the answer.",
}


class BaselineLink:
    certificate = None
    may_be_walled_off = False

    def __init__(self, agent: Agent, key: str | None) -> None:
        self._agent, self._client = agent, ModelClient(agent.endpoint, key)

    async def prepare(self, *, needs_address: bool) -> None:
        pass

    def urls(self, episode_id: str) -> Urls:
        return Urls()

    async def start(self, episode: LiveEpisode, message: EpisodeStart) -> StartReply:
        await _ToolLoop(self._agent, self._client, episode, message).run()
        return StartReply(200)

    async def ping(self) -> StartReply:
        await self.ask("Reply with OK.", [])
        return StartReply(200)

    async def ask(self, question: str, tools: list[dict[str, Any]]) -> Completion:
        """Call the model once, outside any episode. Raises `NotAcceptedError`."""
        conversation = Conversation(self._agent, tools)
        conversation.tell("user", question)
        try:
            request = conversation.request(may_call=True)
            return completion_of(await self._client.call(CHAT, request, retries=0))
        except ModelError as error:
            raise _not_accepted(error) from None

    async def close(self) -> None:
        await self._client.close()


def _not_accepted(error: ModelError) -> NotAcceptedError:
    if isinstance(error, OutageError):
        busy = error.retry_after if error.status == 429 else None
        return NotAcceptedError(str(error), passing=True, for_all=busy is None, busy_seconds=busy)
    # If a ping is refused too, the fault is in the Agent's settings and not in this Task.
    return NotAcceptedError(str(error), passing=False, for_all=True)


class _ToolLoop:
    def __init__(
        self, agent: Agent, client: ModelClient, episode: LiveEpisode, start: EpisodeStart
    ) -> None:
        self._client, self._episode, self._rules = client, episode, episode.rules
        self._reader = files.reader(episode.actions) if start.files else None
        tools = [*start.actions, *filter(None, [self._reader])]
        self._talk = Conversation(agent, [harness.tool(each) for each in tools])
        self._talk.tell("system", harness.SYSTEM_PROMPT)
        self._talk.tell("user", harness.briefing(start))
        self._most_replies = start.max_turns + len(start.files) + SPARE_REPLIES

    async def run(self) -> None:
        """End the episode, unless its deadline does so first by cancelling this."""
        episode = self._episode
        try:
            await self._finish(await self._work())
        except ModelError as error:
            if isinstance(error, RefusedError) and error.is_too_long:
                await self._finish(Finish(error=f"It outgrew the model's context. {error}"))
            elif episode.contacted:
                episode.fail(f"The model's provider failed. {error}")
            else:
                raise _not_accepted(error) from None
        finally:
            self._leave_trace()

    def _leave_trace(self) -> None:
        """Not through the desk, which takes no trace once the deadline has passed."""
        rules = self._rules
        error = None if rules.ending == "answered" else rules.reason or "Time ran out."
        rules.trace = self._talk.trace(self._episode.id, error)
        self._episode.trace_document = codec.unstructure(rules.trace)

    async def _work(self) -> Finish:
        for _ in range(self._most_replies):
            last = self._rules.done and bool(self._rules.actions)
            if last:
                self._talk.tell("user", harness.LAST_WORD)
            completion = await self._ask(may_call=not last)
            calls = self._talk.hear(completion)
            if last or not calls:
                cause = not completion.text and _CUT_OFF.get(completion.finish_reason)
                return Finish(error=cause) if cause else Finish(completion.text)
            shown = [await self._carry_out(call) for call in calls]
            if attachments := [each.attachment for each in shown if each.attachment]:
                self._talk.attach(attachments)
            if not self._episode.is_live:
                await asyncio.shield(self._episode.ended)
                break
        return Finish(error="The model kept calling tools, and gave no answer.")

    async def _ask(self, *, may_call: bool) -> Completion:
        """The first call isn't retried here: the Job does that, with a fresh clock."""
        request, first = self._talk.request(may_call=may_call), not self._episode.contacted
        if first:
            self._rules.outage = f"{self._client.url} never answered."
        reply = await self._client.call(
            CHAT, request, retries=0 if first else RETRIES, on_retry=self._note_outage
        )
        completion = completion_of(reply)
        if first:
            self._rules.outage = None
            self._episode.contact()
        return completion

    def _note_outage(self, outage: OutageError) -> None:
        self._rules.outage = str(outage)

    async def _carry_out(self, call: ToolCall) -> files.Shown:
        self._talk.begin(call)
        if self._reader and call.name == self._reader.name:
            shown = await self._read(call.arguments)
        else:
            status, body = await self._submit("act", call.arguments.encode(), call.name)
            said = jsontext.loads(body)
            shown = files.Shown(jsontext.as_text(said["observation"] if status == 200 else said))
        self._talk.answer(call, shown.text)
        return shown

    async def _read(self, arguments: str) -> files.Shown:
        try:
            wanted = files.Wanted.parse(arguments)
            return await asyncio.to_thread(files.show, self._episode.file(wanted.path), wanted)
        except (InputError, RefusalError) as error:
            return files.Shown(jsontext.as_text({"error": str(error)}))

    async def _finish(self, finish: Finish) -> None:
        if self._episode.is_live:
            # The model has reached an end of its own, so no earlier outage is to blame.
            self._rules.outage = None
            status, body = await self._submit("finish", finish.encode())
            if status != 200:
                await self._submit("finish", Finish(error=refusal_reason(body)).encode())

    async def _submit(self, op: str, body: bytes, name: str = "") -> desk.Reply:
        try:
            return await desk.answer(self._episode, desk.Request(op, "", name=name), body)
        except desk.REFUSALS as error:
            return desk.refused(error)
