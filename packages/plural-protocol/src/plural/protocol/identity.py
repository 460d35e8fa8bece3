"""What names an Agent: its address, its release, and the secret that holds its key."""

import hashlib
import ipaddress
import re
from urllib.parse import urlsplit

from plural.protocol.errors import FieldError
from plural.protocol.text import one_line


def check_name(name: str, field: str = "name") -> str:
    """An Agent's name is also a folder's, so it can't hold a path."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", name):
        raise FieldError(
            f'"{one_line(name, 60)}" must start with a letter or digit, and have up to 100 '
            "letters, digits, dots, dashes and underscores.",
            (field,),
        )
    return name


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def is_local_url(url: str) -> bool:
    return is_loopback(urlsplit(url).hostname or "")


def check_url(url: str, field: str = "url") -> str:
    """Allow https, or http on this machine, with no credentials. Errors never repeat the URL."""
    try:
        parts = urlsplit(url)
        whole = bool(parts.hostname) and parts.port != 0 and not re.search(r"[\s\\]", url)
    except ValueError:
        whole = False
    if not whole or not url.isprintable() or parts.scheme not in ("http", "https"):
        raise FieldError("must be a whole address, such as https://agents.example.com.", (field,))
    if "@" in parts.netloc:
        raise FieldError("can't carry a user name or password. Remove them.", (field,))
    if parts.scheme == "http" and not is_local_url(url):
        raise FieldError("must use https; http is allowed only on localhost.", (field,))
    return url


def shown_url(url: str) -> str:
    """Leave out the values of the query, where some hosts put a key."""
    address, mark, query = url.partition("?")
    return address + mark + re.sub(r"(?<==)[^&]+", "…", query)


def default_secret_name(agent_name: str) -> str:
    stem = re.sub(r"[^A-Z0-9]+", "_", agent_name.upper()).strip("_")
    name = f"{stem}_SIGNING_KEY"
    return f"AGENT_{name}" if name[0].isdigit() or name.startswith("PLURAL_") else name


def check_variable_name(name: str, field: str) -> str:
    """Errors never repeat *name*, which may be a key pasted in the wrong place."""
    if name.startswith("whsec_") or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,127}", name):
        raise FieldError(
            "must be the name of a secret, such as TAKEOFF_SIGNING_KEY, never its value.", (field,)
        )
    return name


def check_secret_name(name: str, field: str = "signing_key") -> str:
    """Keep an Agent's key apart from the variables that configure Plural itself."""
    if check_variable_name(name, field).upper().startswith("PLURAL_"):
        raise FieldError("can't start with PLURAL_. Name it after the Agent.", (field,))
    return name


def revision(url: str, version: str) -> str:
    """Identify one release at one address. Keys and CA bundles play no part."""
    return hashlib.sha256(f"{url}\n{version}".encode()).hexdigest()[:12]
