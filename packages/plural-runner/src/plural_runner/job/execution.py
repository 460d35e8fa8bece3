"""One execution of a Trial: fresh Apps, a fresh token, one start, and the wait for its end."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Mapping

from attrs import define

from plural.protocol.messages import EpisodeStart, Finish, TaskBrief
from plural.protocol.text import one_line
from plural_runner.definitions.environment import Runtime
from plural_runner.episode.desk import Desk
from plural_runner.episode.live import LiveEpisode
from plural_runner.episode.rules import RefusalError
from plural_runner.episode.tokens import Mask, new_token, token_hash
from plural_runner.job.gateway import Account, GatewayKeys, Grant
from plural_runner.job.link import Link, NotAcceptedError, StartReply
from plural_runner.job.pace import Pace
from plural_runner.job.plan import PlannedTask
from plural_runner.results.records import AgentRecord, Execution, GatewayUsage, Status, timestamp
from plural_runner.runtime.interface import Host, Workers

# A handler that finished its episode before replying gets this long to reply.
_LINGER_SECONDS = 1
# So many episodes that nothing came back from show that nothing will.
_SILENT_EPISODES = 3
_NO_ACCOUNT = Account()

# The accepting reply to a start, the failure that came instead, or None if the episode ended first.
_Delivery = StartReply | NotAcceptedError | None


@define
class Contestant:
    """One Agent within a running Job."""

    record: AgentRecord
    link: Link
    pace: Pace
    mask: Mask
    warn: Callable[[str], None]
    called_back: bool = False
    answered_a_start: bool = False
    silent_episodes: int = 0

    @property
    def could_call_back(self) -> bool:
        return self.called_back or not self.link.may_be_walled_off

    def contacted(self) -> None:
        self.called_back = True

    def note_release(self, version: str | None) -> None:
        if version and version != self.record.version:
            self.warn(release_warning(self.record, self.mask.text(version)))


def release_warning(agent: AgentRecord, reported: str) -> str:
    return (
        f'Agent "{agent.name}" reports release "{one_line(reported, 60)}", but its results are '
        f'filed under "{agent.version}". Update external.version.'
    )


class Executor:
    def __init__(
        self, desk: Desk, workers: Mapping[Runtime, Workers], gateway: GatewayKeys | None = None
    ) -> None:
        self._desk, self._workers, self._gateway = desk, workers, gateway

    async def open_apps(self, planned: PlannedTask, *, alone: bool) -> Host | None:
        environment = planned.stage.environment
        if not environment.apps:
            return None
        return await self._workers[environment.runtime].open(planned.setup(), alone=alone)

    async def play(
        self,
        agent: Contestant,
        planned: PlannedTask,
        host: Host | None,
        on_start: Callable[[Execution], None],
        on_usage: Callable[[GatewayUsage], None],
    ) -> tuple[LiveEpisode, Status, str | None]:
        """Run an episode to its end, or raise `NotAcceptedError`. Either way its keys are dead."""
        limits, grant, account = planned.stage.environment.limits, None, _NO_ACCOUNT
        if self._gateway and agent.record.external:
            grant = await self._gateway.grant(agent.record, limits.max_seconds)
        token = new_token()
        digest = token_hash(token)
        episode = LiveEpisode(
            "ep_" + os.urandom(12).hex(),
            limits=limits,
            actions=planned.stage.actions,
            files=planned.files,
            host=host,
            mask=agent.mask,
            on_contact=agent.contacted,
        )
        self._desk.add(digest, episode)
        try:
            started_at = timestamp(episode.started_at)
            on_start(Execution(episode_id=episode.id, token_sha256=digest, started_at=started_at))
            start = _start(agent.link, episode, token, planned, host, grant)
            try:
                reply = await _deliver(agent, episode, start)
            except NotAcceptedError as failure:
                # Another start would bring a fresh budget.
                if not (grant and (await grant.revoke()).budget_spent):
                    raise
                reply = None
                with contextlib.suppress(RefusalError):
                    await episode.finish(Finish(error=agent.mask.text(str(failure))))
            agent.pace.took_one()
            if isinstance(reply, StartReply):
                agent.note_release(reply.version)
                await episode.take_first_reply(reply.body)
                agent.answered_a_start |= episode.rules.ending == "answered"
            await episode.ended
        finally:
            episode.fail("The episode was withdrawn.")
            self._desk.remove(digest)
            if grant and (account := await grant.revoke()).usage:
                on_usage(account.usage)
        return episode, *_outcome(agent, episode, planned, account, reply)


def _start(
    link: Link,
    episode: LiveEpisode,
    token: str,
    planned: PlannedTask,
    host: Host | None,
    grant: Grant | None,
) -> EpisodeStart:
    """All that the agent is told. Nothing that grades may be added here."""
    task, limits = planned.task, episode.rules.limits
    return EpisodeStart(
        episode_id=episode.id,
        task=TaskBrief(name=task.name, instructions=task.instructions, info=dict(task.info)),
        observation=host and host.first_observation,
        actions=list(planned.stage.actions.values()),
        files=list(planned.files),
        urls=link.urls(episode.id),
        token=token,
        deadline=timestamp(episode.started_at + limits.max_seconds),
        max_turns=limits.max_turns,
        gateway=grant.gateway if grant else None,
        certificate=link.certificate,
    )


async def _deliver(agent: Contestant, episode: LiveEpisode, start: EpisodeStart) -> _Delivery:
    """Send the start. An agent that has used its token has taken it, whatever the reply."""
    loop = asyncio.get_running_loop()
    try:
        async with asyncio.timeout(None) as waiting:
            episode.on_end = lambda: waiting.reschedule(
                loop.time() + (_LINGER_SECONDS if episode.rules.ending != "expired" else 0)
            )
            try:
                return await agent.link.start(episode, start)
            finally:
                episode.on_end = None
    except TimeoutError:
        return None
    except NotAcceptedError as failure:
        if episode.contacted:
            return failure
        raise


def _outcome(
    agent: Contestant,
    episode: LiveEpisode,
    planned: PlannedTask,
    account: Account,
    reply: _Delivery,
) -> tuple[Status, str | None]:
    rules = episode.rules
    if account.outage and not account.budget_spent:
        rules.outage = account.outage
    could_call_back = agent.could_call_back
    # An agent that answers in its reply has no need to call, unless the Task has Apps or files.
    inline = rules.ending == "gave_up" or reply is None
    status, error = rules.outcome(
        could_call_back=could_call_back, had_to_call_back=planned.needs_address or not inline
    )
    if error and status == "error" and not could_call_back and rules.ending != "fault":
        agent.silent_episodes += 1
        if agent.silent_episodes >= _SILENT_EPISODES and not agent.answered_a_start:
            agent.pace.stop(error)
    if status == "agent_failure" and rules.ending == "expired" and agent.record.external:
        error = f"{error} {_likely_cause(agent, episode, reply)}".rstrip()
    if status == "agent_failure" and account.budget_spent:
        error = f"It spent its token budget. {error}"
    return status, error


def _likely_cause(agent: Contestant, episode: LiveEpisode, reply: _Delivery) -> str:
    """Say what the reply to the start shows of why the deadline was missed."""
    if isinstance(reply, NotAcceptedError):
        return f"Its reply to the start had failed: {agent.mask.text(str(reply))}"
    if episode.reply_fault:
        return f"Its reply to the start couldn't be used. {one_line(episode.reply_fault, 500)}"
    if reply is None and episode.contacted:
        return ""
    if reply is None:
        if agent.pace.overloaded(episode.rules.limits.max_seconds):
            agent.warn(
                f'Agent "{agent.record.name}" left starts unanswered to their deadline, so it is '
                "sent fewer at once. If it takes one request at a time, use --concurrency 1."
            )
        return "It never replied to the start."
    said = one_line(agent.mask.data(reply.body[:1000]).decode(errors="replace"), 80)
    if said not in ("", "{}", "null"):
        return f'Its reply to the start had no "response": {said}'
    if agent.called_back or not agent.link.urls(episode.id).finish:
        return ""
    return "It has never called this Job. From a container it can't: use --transport channel."
