"""Bring a registered Agent into a project. All of it is a vendor's input.

The checks, in order: the name, the registration's fields, the secret, and where the files go.
"""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from attrs import evolve, frozen

from plural.protocol import codec, identity, yamlfile
from plural.protocol.errors import InputError
from plural.protocol.hub import AGENTS_PATH, Registered, Registration
from plural.protocol.text import suggest
from plural_runner.definitions.agent import Agent
from plural_runner.hub.client import Client
from plural_runner.hub.refusals import RefusalError
from plural_runner.hub.registration import CA_FILE, agent_from
from plural_runner.project.agents import agent_names, agent_yaml, load_agent
from plural_runner.project.folders import yaml_file
from plural_runner.results.writer import replace

SECRET_SUFFIX = "_SIGNING_KEY"


@frozen
class Change:
    field: str
    before: str | None
    after: str | None


@frozen(kw_only=True)
class Pulled:
    name: str
    revision: str
    file: str
    signing_key: str
    created: bool
    changes: list[Change]


async def fetch(name: str) -> Registration:
    identity.check_name(name, "NAME")
    async with Client() as client:
        try:
            found = await client.call("GET", f"{AGENTS_PATH}/{name}")
        except RefusalError as refusal:
            if refusal.status != 404:
                raise
            known = (await client.call("GET", AGENTS_PATH))["agents"]
            raise InputError(
                f'No Agent named "{name}" is registered at {client.url}. {suggest(name, known)}\n'
                "Its vendor registers it with: plural external register"
            ) from None
    return codec.structure(found, Registered, place="The hub's reply", ignore_unknown=True).latest


def pull(root: Path, name: str, given: Registration, *, dry_run: bool = False) -> Pulled:
    agent = agent_from(name, given)
    _check_secret(root, name, given.signing_key)
    file = _destination(root, name)
    before: dict[str, str | None] = {}
    if file.exists():
        local = load_agent(root, name)
        before, agent = _fields(local), evolve(agent, version=local.version)
    after = {
        "model": given.model,
        "url": given.url,
        "version": given.version,
        "signing_key": given.signing_key,
        "ca_bundle": given.ca_bundle and _fingerprint(given.ca_bundle.encode()),
    }
    changes = [_change(f, before.get(f), new) for f, new in after.items() if new != before.get(f)]
    if changes and not dry_run:
        if given.ca_bundle:
            replace(file.with_name(CA_FILE), given.ca_bundle.encode())
        replace(file, agent_yaml(agent).encode())
    return Pulled(
        name=name,
        revision=identity.revision(given.url, given.version),
        file=str(file.relative_to(root)),
        signing_key=given.signing_key,
        created=not before,
        changes=changes,
    )


def _change(field: str, *values: str | None) -> Change:
    return Change(field, *(identity.shown_url(v) if v and field == "url" else v for v in values))


def _check_secret(root: Path, name: str, secret: str) -> None:
    """A vendor who named another's secret would be sent requests signed with that key."""
    fix = "Nothing was written. Ask its vendor to change agent.signing_key and register again."
    if not secret.endswith(SECRET_SUFFIX):
        raise InputError(
            f'Agent "{name}" names the secret {secret}, which doesn\'t end in {SECRET_SUFFIX}.'
            f"\n{fix}"
        )
    for other in agent_names(root):
        file = yaml_file(root, "agent", other)
        # As written, so that an Agent that doesn't load today still keeps its secret.
        written = yamlfile.read(file, str(file)).value if other != name and file.is_file() else None
        if secret.upper() in map(str.upper, _texts(written)):
            raise InputError(
                f'Agent "{name}" names the secret {secret}, which Agent "{other}" uses.\n{fix}'
            )


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    for child in value.values() if isinstance(value, dict) else ():
        yield from _texts(child)


def _destination(root: Path, name: str) -> Path:
    file = yaml_file(root, "agent", name)
    for other in agent_names(root):
        if other != name and other.lower() == name.lower():
            raise InputError(
                f'This project has an Agent "{other}", and on many disks "{name}" is the same '
                "folder. Rename one of them."
            )
    if file.parent.is_symlink():
        raise InputError(f"{file.parent} is a link, and pull writes only inside it. Remove it.")
    return file


def _fields(local: Agent) -> dict[str, str | None]:
    if (external := local.external) is None:
        raise InputError(
            f"This project's \"{local.name}\" isn't an External Agent, and pull would replace it. "
            "Rename or remove it first."
        )
    return {
        "model": local.model,
        "url": external.url,
        "version": external.version,
        "signing_key": external.signing_key,
        "ca_bundle": external.ca_file and _fingerprint(Path(external.ca_file).read_bytes()),
    }


def _fingerprint(bundle: bytes) -> str:
    return f"sha256:{hashlib.sha256(b''.join(bundle.split())).hexdigest()[:16]}"
