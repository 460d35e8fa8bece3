"""The options of `plural hub serve` that set up the gateway."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from plural_runner.hub.gateway.options import GatewayOptions

F = TypeVar("F", bound=Callable[..., Any])

_TOKENS = click.IntRange(16, 10**12)
_OPTIONS = [
    click.option(
        "--upstream",
        metavar="URL",
        help="Offer recorded runs this OpenAI-compatible provider, with PLURAL_UPSTREAM_KEY.",
    ),
    click.option(
        "--token-budget",
        "budget",
        type=_TOKENS,
        metavar="N",
        help="Tokens for each execution.  [default: 1000000]",
    ),
    click.option(
        "--reply-tokens",
        type=_TOKENS,
        metavar="N",
        help="The limit for a reply whose request sets none.  [default: 16384]",
    ),
    click.option(
        "--allow-model", "models", metavar="MODEL", multiple=True, help="Offer only these."
    ),
    click.option(
        "--price",
        "prices",
        metavar="MODEL=IN/OUT",
        multiple=True,
        help="Dollars for a million tokens, to show each Trial's cost.",
    ),
]


def gateway_options(command: F) -> F:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def take_gateway(options: dict[str, Any]) -> "GatewayOptions | None":
    """Remove the gateway's options from a command's *options*, and return them if it is on."""
    from plural_runner.hub.gateway.options import KEY_VARIABLE, GatewayOptions, parse_prices

    names = ("upstream", "budget", "reply_tokens", "models", "prices")
    given = {name: value for name in names if (value := options.pop(name)) not in (None, ())}
    if not given:
        return None
    if "upstream" not in given:
        raise click.UsageError("Budgets, models and prices are the gateway's. Add --upstream URL.")
    given["prices"] = parse_prices(given.get("prices", ()))
    return GatewayOptions(key=os.environ.get(KEY_VARIABLE, "").strip() or None, **given)
