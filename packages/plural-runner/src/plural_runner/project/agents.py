"""`agents/NAME/agent.yaml`."""

from pathlib import Path
from typing import Any, Literal

from attrs import evolve, frozen

from plural.protocol import identity, jsontext, yamlfile
from plural.protocol.errors import InputError
from plural_runner.definitions.agent import Agent, External, belongs_to_the_service
from plural_runner.definitions.endpoint import NUMERIC_SAMPLING
from plural_runner.project.folders import Definition, unknown, yaml_file
from plural_runner.project.names import folder_names

_SAMPLING = (*NUMERIC_SAMPLING, "stop", "reasoning_effort")
# What an ordinary Agent has, and an External Agent's service keeps to itself.
_BELONG_TO_THE_SERVICE = (
    *("harness", "endpoint", "provider", "secrets", "api_key", "sampling"),
    *_SAMPLING,
)


@frozen(kw_only=True)
class _AgentFile:
    name: str | None = None
    version: str = "0.1.0"
    model: str = ""
    external: External | None = None
    harness: Literal["tool-loop"] | None = None
    endpoint: str = ""
    api_key: str | None = None
    sampling: dict[str, Any] | None = None


def agent_names(root: Path) -> list[str]:
    return folder_names(root, "agent")


def load_agent(root: Path, name: str) -> Agent:
    if name not in (names := agent_names(root)):
        if not names:
            raise InputError(
                f"{root} has no Agents. Add one: plural agent init {name} --external URL"
            )
        raise unknown("agent", name, names, root)
    definition = Definition(root, "agent", name)
    written = definition.document.value
    for key in written if isinstance(written, dict) else ():
        if key in _BELONG_TO_THE_SERVICE and "external" in written:
            with definition.at():
                raise belongs_to_the_service(key)
        if key in _SAMPLING:
            raise definition.document.fault((key,), "belongs under sampling. Move it there.")
    fields = definition.structure(_AgentFile)
    external = fields.external
    if external and external.ca_bundle:
        ca_file = definition.file(external.ca_bundle, "external", "ca_bundle")
        external = evolve(external, ca_bundle=str(ca_file))
    with definition.at():
        return Agent(
            name=name,
            version=fields.version,
            model=fields.model,
            external=external,
            harness=fields.harness,
            endpoint=fields.endpoint,
            api_key=fields.api_key,
            sampling=yamlfile.plain(fields.sampling),
        )


def agent_yaml(agent: Agent) -> str:
    external, text = agent.external, yamlfile.scalar
    lines = [
        f"name: {text(agent.name)}",
        f"version: {text(agent.version)}",
        f"model: {text(agent.model)}",
    ]
    if external:
        lines += [
            "external:",
            f"  url: {text(external.url)}",
            f"  signing_key: {text(external.signing_key)}",
            f"  version: {text(external.version)}",
            *([f"  ca_bundle: {text(external.ca_bundle)}"] if external.ca_bundle else []),
        ]
    else:
        lines += [
            "harness: tool-loop",
            f"endpoint: {text(agent.endpoint)}",
            f"api_key: {text(agent.secret_name) if agent.secret_name else 'null'}",
            f"sampling: {jsontext.as_text(agent.sampling)}",
        ]
    return "\n".join(lines) + "\n"


def default_model(name: str, url: str) -> str:
    """Label an Agent by its vendor's domain: takeoff at agents.acme.dev is acme/takeoff."""
    from urllib.parse import urlsplit

    labels = (urlsplit(identity.check_url(url, "--external")).hostname or "").split(".")
    named = len(labels) > 1 and not labels[-1].isdigit()
    return f"{labels[-2] if named else 'external'}/{name}"


def create_agent(root: Path, agent: Agent) -> Path:
    file = yaml_file(root, "agent", agent.name)
    if file.exists():
        raise InputError(f"{file} exists already. Edit it, or choose another name.")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(agent_yaml(agent), encoding="utf-8")
    return file
