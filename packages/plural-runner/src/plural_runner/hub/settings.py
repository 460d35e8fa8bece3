"""How a hub is reached, and the rules that follow from it."""

import ipaddress
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from attrs import frozen

from plural.protocol import hub, identity
from plural.protocol.errors import InputError
from plural_runner.serving import Listen


@frozen(kw_only=True)
class Settings:
    listen: str = urlsplit(hub.DEFAULT_URL).netloc
    tls_cert: Path | None = None
    tls_key: Path | None = None
    behind_proxy: bool = False
    public_url: str | None = None
    allowed_hosts: tuple[str, ...] = ()
    # Set by `plural view`, to the name of its project's folder. Only then can a link sign in.
    local_name: str | None = None

    def __attrs_post_init__(self) -> None:
        if self.public_url:
            identity.check_url(self.public_url, "--public-url")
        if not (Listen.parse(self.listen).is_loopback or self.is_https):
            raise InputError(
                f"The hub won't listen on {self.listen} without TLS, since keys would travel in "
                "the clear.\nGive --tls-cert and --tls-key, or --behind-proxy if a proxy ends TLS."
            )

    @property
    def is_https(self) -> bool:
        return self.behind_proxy or self.tls_cert is not None

    def host_names(self) -> set[str]:
        """The names that a request's Host may hold."""
        names = ["localhost", Listen.parse(self.listen).host, *map(host_in, self.allowed_hosts)]
        if self.public_url:
            names.append(urlsplit(self.public_url).hostname or "")
        if self.tls_cert:
            names.extend(_names_in(self.tls_cert))
        return {name.lower() for name in names if name}


def host_in(header: str) -> str:
    try:
        return (urlsplit(f"//{header}").hostname or "").removesuffix(".")
    except ValueError:
        return ""


def is_ours(host: str, names: set[str]) -> bool:
    """Another site can point its own name at this hub, but it can't own an IP address of ours."""
    if host in names or f"*.{host.partition('.')[2]}" in names:
        return True
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def _names_in(certificate: Path) -> Iterator[str]:
    from cryptography import x509

    for extension in x509.load_pem_x509_certificate(certificate.read_bytes()).extensions:
        if isinstance(extension.value, x509.SubjectAlternativeName):
            yield from extension.value.get_values_for_type(x509.DNSName)
