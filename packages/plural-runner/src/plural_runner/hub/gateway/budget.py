"""Decide whether a call fits its execution's budget.

A call's cost is known only once it has ended, so until then the most that it could cost is held.
A call that has no such bound, or whose bound doesn't fit, runs alone and holds all that is left.
So calls together never pass the budget by more than the error in one prompt's estimate.
"""

from typing import Literal, NamedTuple

# The least that the Responses API takes as a limit.
SHORTEST_REPLY = 16


class Demand(NamedTuple):
    likely_prompt: int
    # None if the prompt holds a file, or refers to something that the provider has stored.
    largest_prompt: int | None
    # The limit on each reply, and how many are asked for.
    reply: int
    replies: int = 1


class Hold(NamedTuple):
    tokens: int
    # The limit to put on each reply.
    reply: int


def decide(demand: Demand, *, left: int, held: int) -> Hold | Literal["wait", "spent"]:
    """*left* is the budget less the calls that have ended, and *held* is for those still open."""
    if demand.largest_prompt is not None:
        most = demand.largest_prompt + demand.reply * demand.replies
        if most <= left - held:
            return Hold(most, demand.reply)
    if held:
        return "wait"
    room = (left - demand.likely_prompt) // demand.replies
    if room < min(demand.reply, SHORTEST_REPLY):
        return "spent"
    return Hold(left, min(demand.reply, room))
