"""How the hub says no."""

from plural.protocol.errors import InputError


class RefusalError(InputError):
    """The hub answers with *status* and the message, and its client raises this in turn."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def not_found(message: str) -> RefusalError:
    return RefusalError(404, message)
