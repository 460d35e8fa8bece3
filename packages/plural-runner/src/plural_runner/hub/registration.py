"""Check what a vendor says of its Agent. The hub does on the way in, and `pull` on the way out."""

import re
import ssl

from plural.protocol.errors import FieldError
from plural.protocol.hub import Registration
from plural_runner.definitions.agent import Agent, External

CA_FILE = "ca.pem"
_CERTIFICATES = r"(\s*-----BEGIN CERTIFICATE-----[\w\s+/=]+-----END CERTIFICATE-----)+\s*"
_URL_CHARS = 2000


def agent_from(name: str, given: Registration) -> Agent:
    """It can only be an External Agent, which takes no key of the team's and runs no code."""
    if not (given.model.strip() and len(given.model) <= 200 and given.model.isprintable()):
        raise FieldError("must be one line of up to 200 printable characters.", ("model",))
    if len(given.url) > _URL_CHARS:
        raise FieldError(f"must have at most {_URL_CHARS:,} characters.", ("url",))
    if given.ca_bundle is not None and not _only_certificates(given.ca_bundle):
        raise FieldError("must hold PEM certificates and nothing else.", ("ca_bundle",))
    external = External(
        url=given.url,
        signing_key=given.signing_key,
        version=given.version,
        ca_bundle=given.ca_bundle and CA_FILE,
    )
    return Agent(name=name, model=given.model, external=external)


def _only_certificates(bundle: str) -> bool:
    if not re.fullmatch(_CERTIFICATES, bundle, re.ASCII):
        return False
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=bundle)
    except ssl.SSLError:
        return False
    return True
