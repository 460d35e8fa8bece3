import pytest

pytest.register_assert_rewrite("tests.support.frameworks", "tests.support.tracing")

from tests.support.tracing import collector, provider, span, tracer  # noqa: E402, F401
