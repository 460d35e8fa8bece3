"""What an agent is told of an action comes from its signature and docstring."""

from __future__ import annotations

import dataclasses
import enum
import functools
from typing import Annotated, Literal, NotRequired, TypedDict

import attrs
import jsonschema
import pytest

from plural import App, Environment, InputError, Job, State, action
from tests.support.apps import counting_task
from tests.support.scripted import agent_at, answering, in_background


class Swing(enum.Enum):
    LEFT = "left"
    RIGHT = "right"


class Size(TypedDict):
    width: float
    height: NotRequired[float]


@attrs.frozen
class Door:
    """One door.

    Attributes:
        swing: Seen from outside.
    """

    size: Size
    swing: Swing = Swing.LEFT


@dataclasses.dataclass
class Room:
    doors: list[Door]
    inner: list[Room] = dataclasses.field(default_factory=list)


class Orders(State):
    typed: dict[int, str] = {}
    loose: dict = {}


class Shop(App[Orders]):
    pass


class Survey(App[State]):
    @action(name="record")
    def record_room(
        self,
        name: str,
        room: Room,
        floor: Annotated[int, "0 is the ground."] = 0,
        *,
        unit: Literal["m", "ft"] = "m",
        note: str | None = None,
    ):
        """Record a room.

        Args:
            name: As on the drawing.
        """
        return [name, floor, unit, note, room.inner[0].doors[0].swing is Swing.RIGHT, room]

    def helper(self):
        pass


def test_the_schema_has_types_defaults_choices_and_descriptions():
    (spec,) = Environment(name="e", apps=[Survey()]).actions
    assert (spec.name, spec.description) == ("record", "Record a room.")
    assert spec.parameters["required"] == ["name", "room"]
    assert spec.parameters["properties"] == {
        "name": {"type": "string", "description": "As on the drawing."},
        "room": {"$ref": "#/$defs/Room"},
        "floor": {"type": "integer", "description": "0 is the ground.", "default": 0},
        "unit": {"type": "string", "enum": ["m", "ft"], "default": "m"},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}], "default": None},
    }
    door = spec.parameters["$defs"]["Room"]["properties"]["doors"]["items"]
    assert (door["description"], door["required"]) == ("One door.", ["size"])
    assert door["properties"]["swing"] == {
        "type": "string",
        "enum": ["left", "right"],
        "description": "Seen from outside.",
        "default": "left",
    }


async def test_the_app_gets_typed_values_for_exactly_what_the_schema_allows(score):
    door = {"size": {"width": 0.9}, "swing": "right"}
    room = {"doors": [], "inner": [{"doors": [door], "inner": []}]}
    good = {"name": "hall", "room": room}
    bad = [
        {**good, "unit": "yd"},
        {**good, "floor": True},
        {**good, "room": {"doors": [{"size": {}}]}},
        {**good, "room": {"doors": [], "colour": "red"}},
    ]

    @in_background
    async def work(caller):
        schema = jsonschema.Draft202012Validator(caller.start["actions"][0]["parameters"])
        for arguments in (good, *bad):
            assert schema.is_valid(arguments) == (arguments is good)
            await caller.act("record", **arguments)
        await caller.finish()

    first, *others = (
        await score(counting_task(app=Survey(), verifiers=["exact"]), work)
    ).record.actions
    assert first.observation == ["hall", 0, "m", None, True, room]
    assert [each.refused for each in others] == [True] * 4
    assert "room.doors[0].size.width is missing" in others[2].observation["error"]


def test_an_action_that_cant_be_offered_is_refused_with_the_fix():
    class Opaque(App[State]):
        @action
        def send(self, data: bytes): ...

    class Loose(App[State]):
        @action
        def send(self, **anything): ...

    class Clash(App[State]):
        @action
        def reset(self): ...

    class Slashed(App[State]):
        @action(name="../finish")
        def send(self): ...

    class Accented(App[State]):
        @action
        def zähle(self): ...

    class Numbered(App[State]):
        @action(name=7)
        def send(self): ...

    class Again(Survey):
        pass

    for apps, cause in [
        ([Opaque()], "Opaque.send: bytes can't travel as JSON"),
        ([Loose()], "Name each parameter"),
        ([Clash()], "Rename the method"),
        *(([app()], "needs a name of up to 64 ASCII") for app in (Slashed, Accented, Numbered)),
        ([Survey(), Again()], 'two actions named "record"'),
        ([Survey], r"write Survey\(\)"),
    ]:
        with pytest.raises(InputError, match=cause):
            Environment(name="e", apps=apps)


def test_an_action_under_another_decorator_is_refused_rather_than_left_out():
    class Static(App[State]):
        @staticmethod
        @action
        def look(): ...

    class Cached(App[State]):
        @action
        @functools.cache  # noqa: B019
        def look(self): ...

    for app in (Static(), Cached()):
        with pytest.raises(InputError, match="ordinary method"):
            Environment(name="e", apps=[app])


def test_a_key_that_json_would_change_is_refused_unless_the_type_restores_it(project):
    def plan(**initial_state):
        task = counting_task(app=Shop(), initial_state=initial_state)
        return Job(task, agents=[agent_at("http://127.0.0.1:9/")]).plan()

    assert plan(typed={7: "x"}).task_count == 1
    with pytest.raises(InputError, match=r"initial_state.loose.a\[0\] has the key 7"):
        plan(loose={"a": [{7: "x"}]})


async def test_state_that_an_app_makes_itself_needs_no_initial_state(score):
    class Stock(State):
        shelves: int
        doors: int

    class Store(App[Stock]):
        def __init__(self):
            self.state = Stock(shelves=3, doors=1)

    task = counting_task(app=Store(), initial_state={"doors": 12}, verifiers=["exact"])
    scored = await score(task, answering(12))
    assert scored.record.state.value == {"shelves": 3, "doors": 12}
