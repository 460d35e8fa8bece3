"""Whose models the gateway offers, and on what terms."""

import re
from collections.abc import Iterable, Mapping

from attrs import Factory, field, frozen

from plural.protocol.errors import InputError
from plural.protocol.text import one_line
from plural_runner.definitions.endpoint import base_url
from plural_runner.models.keys import check_key
from plural_runner.models.replies import Tokens

KEY_VARIABLE = "PLURAL_UPSTREAM_KEY"

_DOLLARS = r"\s*\$?([0-9]{1,6}(?:\.[0-9]+)?|\.[0-9]+)\s*"
_PRICE = re.compile(rf"(.+)={_DOLLARS}/{_DOLLARS}(?:/{_DOLLARS})?")


@frozen
class Price:
    """Dollars for a million tokens."""

    prompt: float
    completion: float
    cached: float

    def of(self, tokens: Tokens) -> float:
        sent = (tokens.prompt - tokens.cached) * self.prompt + tokens.cached * self.cached
        return (sent + tokens.completion * self.completion) / 10**6


def parse_prices(written: Iterable[str]) -> dict[str, Price]:
    prices = {}
    for text in written:
        if not (found := _PRICE.fullmatch(text)):
            raise InputError(
                "--price takes MODEL=INPUT/OUTPUT or MODEL=INPUT/OUTPUT/CACHED, in dollars for a "
                f'million tokens, such as gpt-5-mini=0.25/2. It was given "{one_line(text)}".'
            )
        model, prompt, completion, cached = found.groups()
        prices[model.strip()] = Price(float(prompt), float(completion), float(cached or prompt))
    return prices


@frozen(kw_only=True)
class GatewayOptions:
    """
    Attributes:
        budget: Tokens, prompt and completion together, for each execution.
        reply_tokens: The limit given to a request that sets none.
        models: The only ones that may be called; any, if empty.
    """

    upstream: str
    key: str | None = field(default=None, repr=False)
    budget: int = 1_000_000
    reply_tokens: int = 16_384
    models: tuple[str, ...] = ()
    prices: Mapping[str, Price] = Factory(dict)

    def __attrs_post_init__(self) -> None:
        base_url(self.upstream, keyed=self.key is not None, field="--upstream")
        if self.key is not None:
            check_key(self.key, KEY_VARIABLE)

    def cost(self, model: str, tokens: Tokens) -> float | None:
        return self.prices[model].of(tokens) if model in self.prices else None
