"""What a Job and a hub exchange about the gateway. The hub is only ever sent a key's hash."""

from attrs import field, frozen

from plural_runner.definitions import fields
from plural_runner.results.records import GatewayUsage

# Where agents call models.
BASE_PATH = "/gateway/v1"

STATUS_PATH = "/api/v1/gateway"
GRANT_PATH = "/api/v1/gateway/grant"
REVOKE_PATH = "/api/v1/gateway/revoke"


@frozen(kw_only=True)
class Status:
    enabled: bool
    # The hub's address for others, if it was told one.
    public_url: str | None = None


@frozen(kw_only=True)
class Revocation:
    key_sha256: str = field(validator=fields.name)


@frozen(kw_only=True)
class KeyGrant(Revocation):
    # Not a time, since the Job's clock and the hub's may differ.
    seconds: float = field(validator=fields.between(0.001, 10**8))


@frozen(kw_only=True)
class Statement:
    usage: GatewayUsage
    outage: str | None = None
