"""Read an App's class: the actions that it offers and the State that it keeps."""

import dataclasses
import functools
import inspect
import re
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NotRequired, TypeVar, get_args

from plural.protocol import codec, kinds, schema
from plural.protocol.errors import FieldError, InputError
from plural.protocol.messages import ActionSpec
from plural.protocol.text import suggest
from plural_runner.definitions import values
from plural_runner.definitions.app import App, State, app_name
from plural_runner.definitions.code import enclosed

T = TypeVar("T")

# What a URL, an MCP tool and a model's tool can all be called.
_PORTABLE_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


def per_class(read: Callable[[type], T]) -> Callable[[type], T]:
    """`functools.cache`, whose own type doesn't let a generic class be a key."""
    return functools.cache(read)


@dataclasses.dataclass(frozen=True)
class Action:
    name: str
    method: str
    # A TypedDict of the parameters, so that one type gives both the schema and the check.
    arguments: type


@per_class
def actions_of(app: type) -> tuple[Action, ...]:
    """List the actions in the order written. Overriding one keeps it an action."""
    names = {
        method: member.action_name
        for owner in reversed(app.__mro__)
        for method, member in vars(owner).items()
        if _is_action(app, method, member)
    }
    return tuple(_action(app, method, name) for method, name in names.items())


def _is_action(app: type, method: str, member: Any) -> bool:
    if inspect.isfunction(member):
        if hasattr(member, "action_name"):
            return True
        inner = (each for each in enclosed(member) if inspect.isfunction(each))
        if any(each.__name__ == method and hasattr(each, "action_name") for each in inner):
            raise InputError(
                f"A decorator hides the action {app.__name__}.{method}. "
                "Have it use functools.wraps."
            )
        return False
    wrapped = (member, getattr(member, "__func__", None), getattr(member, "fget", None))
    if any(isinstance(getattr(each, "__dict__", {}).get("action_name"), str) for each in wrapped):
        raise InputError(
            f"Action {app.__name__}.{method} must be an ordinary method that takes self. "
            "Remove its other decorator."
        )
    return False


def _action(app: type, method: str, name: str) -> Action:
    place, function = f"Action {app.__name__}.{method}", getattr(app, method)
    if method in ("reset", "terminated", "state", "task"):
        raise InputError(
            f'{place} has a name that Apps use themselves. Rename the method, and keep "{method}" '
            f'for the agent with @action(name="{method}").'
        )
    if not isinstance(name, str) or not _PORTABLE_NAME.fullmatch(name):
        raise InputError(
            f"{place} needs a name of up to 64 ASCII letters, digits, _ and -. "
            'Give it one with @action(name="…").'
        )
    try:
        hints = typing.get_type_hints(function, include_extras=True)
    except NameError as error:
        raise InputError(f"{place}: {error}. Define it at module level.") from None
    # Stored resolved, for the reason given in `schema.field_types`.
    function.__annotations__ = hints
    fields: dict[str, Any] = {}
    for parameter in _parameters(function):
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise InputError(f"{place} can't take {parameter}. Name each parameter.")
        hint = hints.get(parameter.name, Any)
        if parameter.default is None and hint is not Any:
            hint = hint | None
        fields[parameter.name] = hint if parameter.default is parameter.empty else NotRequired[hint]
    return Action(name, method, typing.cast(Any, typing.TypedDict)("Arguments", fields))


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    return list(inspect.signature(function).parameters.values())[1:]


@per_class
def specs_of(app: type) -> tuple[ActionSpec, ...]:
    """Describe the actions for the agent."""
    specs = []
    for action in actions_of(app):
        function = getattr(app, action.method)
        prose, descriptions = _read_docstring(inspect.getdoc(function))
        defaults = {p.name: p.default for p in _parameters(function) if p.default is not p.empty}
        try:
            parameters = schema.of_record(
                action.arguments,
                descriptions=descriptions,
                defaults=defaults,
                read_docstring=_read_docstring,
            )
            parameters = values.plain(parameters, "a default")
        except InputError as error:
            raise InputError(f"Action {app.__name__}.{action.method}: {error}") from None
        specs.append(ActionSpec(name=action.name, description=prose, parameters=parameters))
    return tuple(specs)


def _read_docstring(docstring: str | None) -> tuple[str, dict[str, str]]:
    import docstring_parser

    parsed = docstring_parser.parse(docstring or "")
    prose = (parsed.description or "").strip()
    if parsed.returns and parsed.returns.description:
        prose += f"\n\nReturns: {parsed.returns.description}"
    return prose, {p.arg_name: p.description for p in parsed.params if p.description}


@per_class
def state_class(app: type) -> type[State]:
    for owner in app.__mro__:
        for base in vars(owner).get("__orig_bases__", ()):
            for argument in get_args(base):
                if isinstance(argument, type) and issubclass(argument, State):
                    schema.records_within(argument, set())
                    return argument
                undecided = argument in (Any, type(None)) or isinstance(argument, typing.TypeVar)
                if typing.get_origin(base) is App and not undecided:
                    raise InputError(
                        f"{app.__name__} must be an App[YourState], where YourState is a "
                        "subclass of State that is defined above it."
                    )
    return State


def initial_states(apps: Sequence[App[Any]], given: Any) -> list[dict[str, Any]]:
    """Split a Task's plain `initial_state` into each App's typed fields, or raise `FieldError`."""
    if len(apps) == 1:
        return [_typed_fields(apps[0], given)]
    names = [app_name(app) for app in apps]
    for name in given:
        if name not in names:
            raise FieldError(f"isn't the name of an App. {suggest(name, names)}", (name,))
    states = []
    for name, app in zip(names, apps, strict=True):
        try:
            states.append(_typed_fields(app, given.get(name, {})))
        except FieldError as error:
            raise FieldError(error.problem, (name, *error.path)) from None
    return states


def _typed_fields(app: App[Any], given: Any) -> dict[str, Any]:
    kind = state_class(type(app))
    fields = kinds.record_fields(kind) if kind is not State else {}
    if not isinstance(given, Mapping):
        raise FieldError(f"must be a mapping of the fields of {kind.__name__}.")
    own = getattr(vars(app).get("state"), "__dict__", {})
    for name, required in fields.items():
        if required and name not in given and name not in own:
            raise FieldError(f"is missing. Add it, or a default in {kind.__name__}.", (name,))
    typed = {}
    for name, value in given.items():
        if name not in fields:
            raise FieldError(f"isn't a field of {kind.__name__}. {suggest(name, fields)}", (name,))
        try:
            typed[name] = codec.structure(value, vars(kind)["__dataclass_fields__"][name].type)
        except FieldError as error:
            raise FieldError(error.problem, (name, *error.path)) from None
        except Exception as error:
            raise FieldError(f"is refused: {error!r}.", (name,)) from None
    return typed
