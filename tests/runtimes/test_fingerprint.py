"""A hash of the team's code changes when its behaviour can, and only then."""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import plural
import plural_runner
from plural_runner.definitions.fingerprint import Fingerprints
from plural_runner.definitions.root import import_file, inside
from plural_runner.job.plan import Exam
from tests.support.processes import write_files
from tests.support.tally import tally_task

TASKS = '''
import dataclasses, enum, functools, math, re, collections, decimal
from pathlib import Path
from typing import Literal, NamedTuple, Optional, TypedDict
import words
from plural import App, State, action

LIMIT = 12
COLOURS = {"red", "green", "blue"}
PATTERN = re.compile("a+")
PLAN = Path(__file__).parent / "plan.txt"
RATES = collections.defaultdict(int, night=2)
QUEUE = collections.deque(["head"])
MARGIN = {"most": math.inf}
CODES = {7: "seven"}

class Size(enum.Enum):
    SMALL = "small"

class Point(NamedTuple):
    x: int = 100

class Note(TypedDict):
    text: str

@dataclasses.dataclass
class Order:
    count: int = 1

class Count(State):
    doors: Optional[int] = None
    seen: list[str] = ["first"]

def helper(number, step=3):
    return [number + step for _ in range(LIMIT)]

@functools.cache
def cached():
    return f"{LIMIT:>4} cached!"

class Base(App[Count]):
    @staticmethod
    def inherited():
        return "base"

class Takeoff(Base):
    unit = "door"

    def __init__(self, floor):
        self.floor = floor

    @property
    def area(self):
        return 500

    @action
    def submit(self, doors: int, size: Size, order: Order, note: Note, way: Literal["up"]) -> str:
        """Submit it."""
        import late
        # Count them.
        return helper(doors), words.greet(), cached(), Point(), COLOURS, PATTERN, PLAN, late.VALUE

def within(margin):
    def check(episode):
        return abs(episode.answer) < margin, RATES, QUEUE, MARGIN, CODES, decimal.Decimal("1.5")
    return check

pair = lambda e: "left", lambda e: "right"
hashed = [Takeoff(floor=2), within(0.25), functools.partial(helper, step=9), pair[1]]
'''
FILES = {
    "tasks.py": TASKS,
    "words.py": "UNUSED = 1\nWORD = 'hello'\ndef greet(): return WORD\n",
    "late.py": "VALUE = 'soon'\n",
}


@pytest.fixture
def digest(tmp_path_factory):
    def of(old="", new=""):
        assert any(old in text for text in FILES.values())
        root = tmp_path_factory.mktemp("code")
        write_files(root, {name: text.replace(old, new) for name, text in FILES.items()})
        with inside(root):
            found = Fingerprints().of(import_file("tasks", str(root / "tasks.py")).hashed)
        del sys.modules["words"]
        return found

    return of


@pytest.mark.parametrize(
    "edit",
    [
        ("", ""),
        ("# Count them.", "# Another\n\n        # comment."),
        ("helper(doors), ", "helper( (doors) ), "),
        ("\nclass Size", "\nANOTHER = 'task'\ndef unrelated(): ...\nclass Size"),
        ("UNUSED = 1", "UNUSED = 2"),
        ("'soon'", '"soon"  # A comment.'),
    ],
)
def test_comments_layout_folder_and_other_tasks_leave_the_hash_alone(digest, edit):
    assert digest(*edit) == digest()


@pytest.mark.parametrize(
    "edit",
    [
        *[(word, word.upper()) for word in ("red", "a+", "plan.", "night", "head", "seven")],
        *[(word, word.upper()) for word in ("small", "first", "cached!", '"base"', '"door"')],
        *[(word, word.upper()) for word in ("Submit it", '"up"', "hello", "soon", "right")],
        *[(number, f"{number}1") for number in ("= 12", "= 100", "int = 1", "step=3", "step=9")],
        *[(number, f"{number}1") for number in ("500", "floor=2", "0.25")],
        ("number + step", "number - step"),
        ("math.inf", "-math.inf"),
        ("text: str", "text: int"),
        ("Optional[int]", "Optional[str]"),
        ("Optional[int]", "list[int]"),
        ("doors: int", "doors: float"),
    ],
)
def test_any_helper_constant_closure_or_attribute_in_use_changes_the_hash(digest, edit):
    assert digest(*edit) != digest()


@pytest.fixture
def hashes(tmp_path_factory):
    """Hash the named values of *code* one after another, as a Job does."""

    def of(code, *names):
        root = tmp_path_factory.mktemp("code")
        write_files(root, {"tasks.py": code, "rules.py": code.partition("# rules.py: ")[2]})
        with inside(root):
            module, fingerprints = import_file("tasks", str(root / "tasks.py")), Fingerprints()
            found = {name: fingerprints.of(getattr(module, name)) for name in names}
        sys.modules.pop("rules", None)
        return found

    return of


@pytest.mark.parametrize(
    "code",
    [
        "import re; value = re.compile('EDIT').fullmatch",
        "value = {'key': 'EDIT'}.get",
        "import operator; value = operator.itemgetter('EDIT')",
        "import string; value = string.Template('EDIT')",
        "class Code(str): ...\nvalue = Code('EDIT')",
        "import attrs\n@attrs.define\nclass value:\n  word: str = 'EDIT'",
        "import pydantic\nclass value(pydantic.BaseModel):\n  word: str = 'EDIT'",
        "class A: __slots__ = ('a',)\nclass B(A): __slots__ = ()\nvalue = B(); value.a = 'EDIT'",
        "from pydantic import *\nclass value(BaseModel):\n  word: str = Field(pattern='EDIT')",
        "from pydantic import *\nclass value(BaseModel):\n  word: str = Field(alias='EDIT')",
        "from pydantic import *\nclass value(BaseModel):\n  n: conint(le=int('EDIT', 36))",
        "from typing import Annotated\nfrom pydantic import *\nclass value(BaseModel):\n"
        "  word: Annotated[str, AfterValidator(lambda _: 'EDIT')]",
        "import collections; value = collections.defaultdict(lambda: 'EDIT')",
        "import ipaddress; value = ipaddress.ip_address(int('EDIT', 36))",
        "def value(): ...\nvalue.threshold = 'EDIT'",
        "import functools; value = functools.partialmethod(print, 'EDIT')",
        "from functools import *\n@singledispatch\ndef value(x): ...\n"
        "@value.register\ndef _(x: int): return 'EDIT'",
        "import rules; value = {'rules': rules}  # rules.py: WORD = 'EDIT'",
    ],
)
def test_edit_changes_the_hash_however_the_code_holds_the_value(hashes, code):
    assert hashes(code, "value") == hashes(code, "value")
    assert hashes(code, "value") != hashes(code.replace("EDIT", "edited"), "value")


def test_checks_that_call_each_other_hash_alike_in_any_order(hashes):
    code = "def a(): return [b(), 'EDIT']\ndef b(): return [c(), a()]\ndef c(): return b()\n"
    code += "def user(): return c(), a()"
    alone = {name: hashes(code, name)[name] for name in ("a", "b", "c", "user")}
    assert hashes(code, *alone) == hashes(code, *reversed(alone)) == alone
    edited = hashes(code.replace("EDIT", "edited"), *alone)
    assert not set(edited.values()) & set(alone.values())


def test_variables_of_the_machine_leave_the_hash_alone(hashes, monkeypatch):
    code = "from os import environ\ndef value(): return environ.get('SHOP')"
    before = hashes(code, "value")
    monkeypatch.setenv("BUILD_NUMBER", "another")
    assert hashes(code, "value") == before


def other_pythons():
    for version in ("3.11", "3.12", "3.13"):
        installed = Path.home().glob(f".pyenv/versions/{version}.*/bin/python")
        python = next(installed, None) or shutil.which(f"python{version}")
        missing = pytest.mark.skipif(not python, reason=f"Python {version} isn't installed")
        yield pytest.param(python, id=version, marks=missing)


@pytest.mark.parametrize("python", list(other_pythons()))
def test_the_hash_is_the_same_in_another_process_and_python(digest, project, python):
    write_files(project, FILES)
    packages = [Path(package.__file__).parents[1] for package in (plural, plural_runner)]
    code = "import tasks; from plural_runner.definitions.fingerprint import Fingerprints; "
    done = subprocess.run(
        [python, "-B", "-c", code + "print(Fingerprints().of(tasks.hashed))"],
        env={"PYTHONPATH": os.pathsep.join(map(str, packages)), "PYTHONHASHSEED": "7"},
        capture_output=True,
        text=True,
    )
    assert done.stdout.strip() == digest(), done.stderr


def test_long_chain_of_objects_is_hashed_to_its_end(hashes):
    code = "class Room: ...\nvalue = 'EDIT'\n"
    code += "for _ in range(500): room = Room(); room.next, value = value, room"
    assert hashes(code, "value") != hashes(code.replace("EDIT", "edited"), "value")
    with pytest.raises(plural.InputError, match="linked over 10,000 deep"):
        hashes(code.replace("500", "5000"), "value")


def test_jobs_on_several_threads_can_hash_their_code_at_once():
    class Litter:
        """Its finalizer lets another thread run in the middle of whatever sets off a collection."""

        def __init__(self):
            self.cycle = self

        def __del__(self):
            time.sleep(0.001)

    def hashed(_):
        Litter()
        return Exam(tally_task("t")).hash

    with ThreadPoolExecutor(4) as threads:
        assert len(set(threads.map(hashed, range(100)))) == 1


def test_path_in_the_project_hashes_alike_wherever_the_project_is(hashes):
    code = "import os\nHERE = os.path.abspath(__file__)\nFILES = {'new': [HERE + '.out']}\n"
    code += "def value(): return HERE, FILES"
    assert hashes(code, "value") == hashes(code, "value")
    assert hashes(code, "value") != hashes(code.replace("__file__", "'/'"), "value")
