"""A Trial's App is the one that the team wrote, or the Job says why it can't be."""

import dataclasses
import datetime
import enum
import functools
import subprocess
import sys
import zoneinfo
from decimal import Decimal
from typing import Any

import pytest

from plural import App, Environment, InputError, State, Task, action
from plural_runner.job.plan import Exam
from tests.runtimes.apps import tasks
from tests.runtimes.helpers import observe, vendor
from tests.support.processes import plural, write_files


class Status(enum.Enum):
    OPEN = "open"


@dataclasses.dataclass
class Account:
    balance: Decimal
    _pin: str = ""


@dataclasses.dataclass
class Credit(Account):
    pass


class Books(State):
    loose: dict[str, Any] = {}
    accounts: dict[int, Account] = {}
    statuses: set[Status] = set()
    pair: tuple[Status, datetime.date] | None = None
    opened: datetime.datetime | None = None


class Bank(App[Books]):
    pass


def plan(app, **initial_state):
    environment = Environment(name="e", apps=[app])
    fields = {"expected": 1, "verifiers": ["exact"], "initial_state": initial_state}
    return Exam(Task(name="t", instructions="Work.", environment=environment, **fields))


def at_nine(zone):
    return datetime.datetime(2027, 3, 10, 9, tzinfo=zone)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"loose": {"A": [Status.OPEN]}}, r"loose.A\[0\] is a Status, but .* as a str"),
        ({"loose": {"price": Decimal("1.50")}}, "loose.price is a Decimal"),
        ({"loose": {"all": {Status.OPEN}}}, "loose.all is a Status"),
        ({"accounts": {1: Credit(Decimal(5))}}, "is a Credit, but .* as a Account"),
        ({"accounts": {1: Account(Decimal(5), "1234")}}, "_pin would not reach the App"),
        ({"opened": at_nine(zoneinfo.ZoneInfo("America/New_York"))}, "clock changes"),
    ],
)
def test_initial_state_that_would_arrive_as_something_else_is_refused(given, said):
    with pytest.raises(InputError, match=said):
        plan(Bank(), **given)


def test_initial_state_whose_types_bring_it_back_is_taken():
    typed = {
        "loose": {"sizes": (1, 2), "names": {"a"}},
        "accounts": {1: Account(Decimal("1.50")), 2: {"balance": "3"}, 3: Account("19.99")},
        "statuses": {Status.OPEN},
        "pair": (Status.OPEN, "2027-01-02"),
        "opened": at_nine(zoneinfo.ZoneInfo("Asia/Tokyo")),
    }
    assert plan(Bank(), **typed).tasks[0].initial_state


@pytest.mark.parametrize(
    "tie",
    [
        lambda app: {"take": lambda: app.stock.pop()},
        lambda app: (lambda stock: lambda: stock.pop())(app.stock),
        lambda app: functools.cache(app.reset),
    ],
)
def test_function_that_would_act_on_the_original_app_is_refused(tie):
    app = Bank()
    app.stock, app.fine = [1], [app.reset, functools.partial(app.reset), lambda: tie]
    assert plan(app).tasks
    app.handlers = tie(app)
    with pytest.raises(InputError, match=r"self.handlers .* Make it in reset"):
        plan(app)


def test_decorator_that_hides_an_action_is_refused():
    def logged(method):
        return lambda *given: method(*given)

    class Hidden(App):
        @logged
        @action
        def look(self): ...

    with pytest.raises(InputError, match=r"hides the action Hidden.look.*functools.wraps"):
        plan(Hidden())


async def test_apps_that_inherit_one_table_share_their_trial_s_copy_of_it(runtime, score):
    class Office(App):
        sent = []

    class Mail(Office):
        @action
        def send(self) -> None:
            self.sent.append("letter")

    class Archive(Office):
        @action
        def count(self) -> int:
            return len(self.sent)

    async def script(caller):
        await caller.act("send")
        return {"response": await observe(caller, "count")}

    exam = tasks(runtime, "ab", apps=[Mail(), Archive()], check=lambda e: e.answer == 1)
    assert [trial.score for trial in (await score(exam, script, concurrency=1)).trials] == [1, 1]


SHIPPING = {
    "shop.py": """
from plural import *
CARRIERS = {}

class Shop(App):
    @action
    def carriers(self) -> list:
        return list(CARRIERS)

environment = Environment(name="e", apps=[Shop()])
task = Task(name="t", instructions="List.", expected=["dhl"], verifiers=["exact"],
            environment=environment)
""",
    "dhl.py": "import shop\ndef price(): ...\nshop.CARRIERS['dhl'] = price",
    "tasks.py": "import dhl\nfrom shop import task",
}


def test_worker_sees_what_another_module_registered(project):
    async def script(caller):
        return {"response": await observe(caller, "carriers")}

    write_files(project, SHIPPING)
    with vendor(project, script):
        plural("run", "--task", "t", "--agent", "vendor", "--fail-under", "1")
        run = "\nfrom plural import Job\nJob(shop.task, agents=['vendor']).run()"
        command = [sys.executable, "-c", SHIPPING["dhl.py"] + run]
        done = subprocess.run(command, capture_output=True, text=True)
    assert "This script adds to shop.CARRIERS" in done.stderr
