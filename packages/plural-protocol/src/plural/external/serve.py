"""Take episodes from Jobs: `app(work)` is a whole service, `endpoint(work)` a route in yours."""

from typing import TYPE_CHECKING

__all__ = ["app", "endpoint"]

if TYPE_CHECKING:
    from plural_external.serving.asgi import app, endpoint
else:
    _HOMES = dict.fromkeys(__all__, "plural_external.serving.asgi")

    def __getattr__(name):
        from plural._halves import load

        return load(globals(), _HOMES, name)
