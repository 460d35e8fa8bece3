"""Public data sets, which the repository doesn't hold."""

import os
from pathlib import Path

import pytest


def public_data(name):
    folder = os.environ.get("PLURAL_TEST_DATA")
    if not folder:
        pytest.skip("PLURAL_TEST_DATA doesn't point at the GSM8K and tau-bench data")
    return Path(folder, name).resolve()
