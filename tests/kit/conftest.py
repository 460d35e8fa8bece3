import pytest

pytest.register_assert_rewrite("tests.support.frameworks", "tests.support.tracing")

from tests.support.tracing import collector  # noqa: E402, F401
