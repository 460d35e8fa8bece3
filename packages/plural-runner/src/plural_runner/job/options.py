"""How a Job runs, as opposed to what it runs, and whom it tells."""

import logging
from collections.abc import Sequence
from typing import Literal, get_args

from attrs import field, frozen

from plural.protocol.errors import FieldError
from plural_runner.definitions import fields
from plural_runner.definitions.environment import Runtime
from plural_runner.episode.address import AddressOptions
from plural_runner.results.folder import JobFolder
from plural_runner.results.records import JobRecord, Trial

Transport = Literal["auto", "http", "channel"]

DEFAULT_CONCURRENCY = 16
DEFAULT_RETRIES = 3


@frozen(kw_only=True)
class Options:
    concurrency: int = field(default=DEFAULT_CONCURRENCY, validator=fields.between(1, 100_000))
    rate: float | None = field(default=None, validator=fields.between(0.0001, 10**6))
    retries: int = field(default=DEFAULT_RETRIES, validator=fields.between(0, 100))
    transport: Transport = "auto"
    address: AddressOptions = AddressOptions()
    # Takes the place of every Environment's own, unless that is a sandbox.
    runtime: Runtime | None = None

    def __attrs_post_init__(self) -> None:
        if self.transport not in get_args(Transport):
            raise FieldError("must be auto, http or channel.", ("transport",))


class Observer:
    """Hears how a Job goes. This one only logs warnings; subclass it to do more."""

    def began(self, folder: JobFolder, job: JobRecord, already_ended: int) -> None:
        pass

    def ended(self, trials: Sequence[Trial]) -> None:
        """These Trials are now on disk."""

    def recorded(self, pages: Sequence[str]) -> None:
        """The hub now holds the whole Job, at these addresses; none if it couldn't be reached."""

    def warn(self, message: str) -> None:
        logging.getLogger("plural").warning("%s", message)
