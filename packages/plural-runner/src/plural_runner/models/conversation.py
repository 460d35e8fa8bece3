"""One baseline episode's talk with its model, kept both as the API's messages and as a trace."""

from datetime import UTC, datetime
from typing import Any, Literal

from attrs import evolve

from plural.protocol import atif, codec, jsontext, limits
from plural.protocol.errors import InputError
from plural_runner.definitions.agent import Agent
from plural_runner.models.replies import Completion, ToolCall, dig

# Reasoning, which some providers need back in order to go on after a tool call.
_SENT_BACK = ("reasoning_content", "reasoning_details")


class Conversation:
    def __init__(self, agent: Agent, tools: list[dict[str, Any]]) -> None:
        self._agent, self._tools = agent, tools
        self._messages: list[dict[str, Any]] = []
        self._steps: list[atif.Step] = []
        self._results: dict[str, str] = {}
        self._call_ids: set[str] = set()
        self._begun: set[str] = set()

    def request(self, *, may_call: bool) -> dict[str, Any]:
        request = {**self._agent.sampling, "model": self._agent.model, "messages": self._messages}
        if self._tools:
            request |= {"tools": self._tools} | ({} if may_call else {"tool_choice": "none"})
        return request

    def tell(self, role: Literal["system", "user"], text: str) -> None:
        self._messages.append({"role": role, "content": text})
        self._step(source=role, message=text)

    def attach(self, parts: list[dict[str, Any]]) -> None:
        """The trace leaves these out: the Task's record has the files."""
        self._messages.append({"role": "user", "content": parts})

    def hear(self, completion: Completion) -> list[ToolCall]:
        """Take in the model's reply, and return its calls, each with an id of its own."""
        calls = [self._identified(call) for call in completion.calls]
        traced = [_traced(call) for call in calls]
        said = completion.message
        message = {name: said[name] for name in _SENT_BACK if said.get(name)}
        if calls:
            message["tool_calls"] = [
                _sent_back(call, dig(said, "tool_calls", index, "extra_content"))
                for index, call in enumerate(traced)
            ]
        self._messages.append({"role": "assistant", "content": completion.text or None, **message})
        tokens = completion.tokens
        self._step(
            source="agent",
            message=completion.text,
            model_name=completion.model or self._agent.model,
            reasoning_content=completion.reasoning,
            tool_calls=traced or None,
            metrics=tokens
            and atif.Metrics(
                prompt_tokens=tokens.prompt,
                completion_tokens=tokens.completion,
                cached_tokens=tokens.cached,
            ),
        )
        return calls

    def begin(self, call: ToolCall) -> None:
        self._begun.add(call.id)

    def answer(self, call: ToolCall, result: str) -> None:
        self._results[call.id] = result
        self._messages.append({"role": "tool", "tool_call_id": call.id, "content": result})

    def trace(self, episode_id: str, error: str | None) -> atif.Trajectory:
        agent = self._agent
        facts = atif.RunFacts(status="failed" if error else "completed", error=error)
        return atif.Trajectory(
            schema_version=atif.LATEST,
            session_id=episode_id,
            trajectory_id=episode_id,
            agent=atif.Agent(
                name=agent.name,
                version=agent.version,
                model_name=agent.model,
                tool_definitions=self._tools or None,
            ),
            steps=[self._with_results(step) for step in self._steps],
            extra={"plural": codec.unstructure(facts)},
        )

    def _with_results(self, step: atif.Step) -> atif.Step:
        if not step.tool_calls:
            return step
        skipped = {"plural": {"executed": False}}
        calls = [
            call if call.tool_call_id in self._begun else evolve(call, extra=skipped)
            for call in step.tool_calls
        ]
        results = [
            atif.Result(source_call_id=call.tool_call_id, content=self._results[call.tool_call_id])
            for call in calls
            if call.tool_call_id in self._results
        ]
        observation = atif.Observation(results=results) if results else None
        return evolve(step, tool_calls=calls, observation=observation)

    def _step(self, **fields: Any) -> None:
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        self._steps.append(atif.Step(step_id=len(self._steps) + 1, timestamp=now, **fields))

    def _identified(self, call: ToolCall) -> ToolCall:
        if not call.id or call.id in self._call_ids:
            call = call._replace(id=f"call{len(self._call_ids):05}")
        self._call_ids.add(call.id)
        return call


def _traced(call: ToolCall) -> atif.ToolCall:
    try:
        arguments = jsontext.parse(call.arguments.encode(), what="", limit=limits.ACTION_BYTES)
    except InputError:
        arguments = None
    readable = isinstance(arguments, dict)
    return atif.ToolCall(
        tool_call_id=call.id,
        function_name=call.name,
        arguments=arguments if readable else {},
        extra=None if readable else {"unreadable_arguments": call.arguments[:2000]},
    )


def _sent_back(call: atif.ToolCall, signature: Any) -> dict[str, Any]:
    """Not as it came: servers refuse a history in which arguments aren't JSON."""
    function = {"name": call.function_name, "arguments": jsontext.as_text(call.arguments)}
    signed = {"extra_content": signature} if signature else {}
    return {"id": call.tool_call_id, "type": "function", "function": function, **signed}
