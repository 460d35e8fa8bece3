"""The README, the guides and the Python API work as they are written."""

import json
import re
import runpy
import subprocess
import sys

import pytest

import plural
from plural.protocol.signing import new_key
from tests.docs.pages import ROOT, blocks, follow, shows
from tests.support import processes

GUIDES = ["team-guide.md", "vendor-guide.md"]
API = (ROOT / "docs" / "python-api.md").read_text()
REFUNDER = """
from plural.external import serve
app = serve.app(lambda episode, run: episode.act("refund", order="A42"))
"""


@pytest.mark.parametrize("install", [False, pytest.param(True, marks=pytest.mark.system)])
@pytest.mark.parametrize("guide", GUIDES)
def test_a_guide_can_be_followed_from_an_empty_folder(guide, install, tmp_path):
    assert follow((ROOT / "docs" / guide).read_text(), tmp_path, install=install) > 10


def test_the_readme_can_be_followed(tmp_path):
    # Installing is left to tests/test_install.py, and nox would run this test again.
    readme = (ROOT / "README.md").read_text().replace(".venv/bin/", "")
    readme = re.sub(r"(?m)^.*pip install.* && plural", "plural", readme)
    assert follow(re.sub(r"(?m)^(.* )?nox\b.*\n", "", readme), tmp_path)
    processes.plural("validate", "--strict", cwd=tmp_path / "plural-demo")


def test_output_that_a_page_only_claims_is_noticed(tmp_path):
    assert shows("a  1\nb 2\nc 3", "a 1\n…\nc 3") and not shows("a 1\nb 2", "b 2\na 1")
    with pytest.raises(AssertionError, match="The page has"):
        follow("```bash\necho 1\n```\n\n```text\n2\n```", tmp_path)
    with pytest.raises(AssertionError, match="false"):
        follow("```bash\nfalse\n```", tmp_path)


def test_the_python_apis_examples_run(tmp_path):
    key = new_key()
    processes.write_files(tmp_path, {"refunder.py": REFUNDER})
    with processes.uvicorn("refunder:app", cwd=tmp_path, env={"PLURAL_SIGNING_KEY": key}) as port:
        page = API.replace(":8000", f":{port}")
        processes.write_files(
            tmp_path, {each.file: each.text for each in blocks(page) if each.file}
        )
        printed = subprocess.check_output(
            [sys.executable, "score.py"], cwd=tmp_path, env={"ACME_SIGNING_KEY": key}, text=True
        )
    assert printed.splitlines() == ["refund completed 1.0", "refund completed 1.0", "1.0"]
    (action,) = runpy.run_path(tmp_path / "tasks.py")["task"].environment.actions
    (schema,) = [each.text for each in blocks(API) if each.language == "json"]
    assert action.parameters == json.loads(schema)


def test_the_python_api_has_every_public_name_and_every_option_of_a_job():
    index = API.partition("\n## ")[0]
    assert set(re.findall(r"`(\w+)`", index)) - {"plural"} == set(plural.__all__)
    options = set(plural.Job.__init__.__kwdefaults__) - {"agents", "observer"}
    assert {name for name in options if f"`{name}`" not in API} == set()
