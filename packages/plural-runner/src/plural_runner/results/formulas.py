"""The statistics, as functions of plain numbers. docs/statistics.md explains each choice.

A Task is the unit throughout: callers average a Task's attempts first, and pass how many Tasks
had each value.
"""

import bisect
import math
from collections.abc import Iterable, Mapping, Sequence

Interval = tuple[float, float]

# The normal quantile for 95%, and the p below which a difference counts as real.
Z = 1.959963984540054
SIGNIFICANT = 0.05
# Scores this close differ only by rounding.
ROUNDING = 1e-9
_MOST_TO_ENUMERATE = 20


def is_pass(score: float | None) -> bool:
    return score is not None and score >= 1 - ROUNDING


def mean(values: Mapping[float, int]) -> float:
    return math.fsum([value * count for value, count in values.items()]) / sum(values.values())


def mean_interval(means: Mapping[float, int]) -> Interval:
    """Agresti and Coull's interval: Wald's, after adding Z²/2 Tasks at 0 and as many at 1."""
    centre, error = _adjusted(means, lowest=0, added=Z**2 / 2)
    return max(centre - Z * error, 0.0), min(centre + Z * error, 1.0)


def pass_rates(tallies: Mapping[tuple[int, int], int]) -> tuple[list[float], list[float]]:
    """Return pass@k and pass^k from k = 1, given how many Tasks had each (attempts, passes).

    They are the chances that any, and all, of k attempts drawn without replacement passed.
    """
    most, tasks = min(attempts for attempts, _ in tallies), sum(tallies.values())
    some, every = [0.0] * most, [0.0] * most
    for (attempts, passes), count in tallies.items():
        all_fail = all_pass = 1.0
        for drawn in range(most):
            all_fail *= max(attempts - passes - drawn, 0) / (attempts - drawn)
            all_pass *= max(passes - drawn, 0) / (attempts - drawn)
            some[drawn] += (1 - all_fail) * count
            every[drawn] += all_pass * count
    return [total / tasks for total in some], [total / tasks for total in every]


def quantile(ordered: Sequence[float], share: float) -> float:
    below, beyond = divmod(share * (len(ordered) - 1), 1)
    low = ordered[int(below)]
    return low + (ordered[int(below) + 1] - low) * beyond if beyond else low


def difference_interval(differences: Mapping[float, int]) -> Interval:
    """Bonett and Price's interval: Wald's, after adding one Task at -1 and one at +1."""
    centre, error = _adjusted(differences, lowest=-1, added=1)
    return max(centre - Z * error, -1.0), min(centre + Z * error, 1.0)


def _adjusted(values: Mapping[float, int], *, lowest: float, added: float) -> tuple[float, float]:
    """Return the mean and its standard error, with imagined Tasks at each end of the scale.

    They keep a few Tasks that happen to agree from giving a narrow interval.
    """
    weighted = [*values.items(), (lowest, added), (1, added)]
    tasks = sum(values.values()) + 2 * added
    centre = math.fsum([value * count for value, count in weighted]) / tasks
    squares = math.fsum([(value - centre) ** 2 * count for value, count in weighted])
    return centre, math.sqrt(squares) / tasks


def sign_flip_p(differences: Mapping[float, int]) -> float:
    """The chance of a total this far from 0, were each difference as likely to have either sign.

    For passes and failures this is McNemar's exact test. Many differences of several sizes get the
    normal approximation.
    """
    moved = {value: count for value, count in differences.items() if value}
    tasks = sum(moved.values())
    if len(set(map(abs, moved))) <= 1:
        ahead = sum(count for value, count in moved.items() if value > 0)
        return _binomial_p(min(ahead, tasks - ahead), tasks)
    total = abs(mean(moved) * tasks)
    if tasks > _MOST_TO_ENUMERATE:
        squares = math.fsum([value**2 * count for value, count in moved.items()])
        return _normal_p(total / math.sqrt(squares))
    sizes = [value for value, count in moved.items() for _ in range(count)]
    left, right = _signed_sums(sizes[::2]), sorted(_signed_sums(sizes[1::2]))
    as_low = sum(bisect.bisect(right, -total - part + ROUNDING) for part in left)
    return min(2 * as_low / (len(left) * len(right)), 1.0)


def shuffle_p(tasks: Iterable[tuple[Sequence[float], Sequence[float], int]]) -> float:
    """The chance of a total this far from 0, were each Task's attempts dealt out at random.

    It takes each pair of outcomes with its number of Tasks, and uses the normal approximation.
    """
    total = variance = 0.0
    for ours, theirs, count in tasks:
        every = [*ours, *theirs]
        centre = math.fsum(every) / len(every)
        spread = math.fsum([(score - centre) ** 2 for score in every]) / (len(every) - 1)
        total += (math.fsum(ours) / len(ours) - math.fsum(theirs) / len(theirs)) * count
        variance += spread * (1 / len(ours) + 1 / len(theirs)) * count
    return _normal_p(total / math.sqrt(variance)) if abs(total) > ROUNDING else 1.0


def _signed_sums(sizes: list[float]) -> list[float]:
    sums = [0.0]
    for size in sizes:
        sums = [total + signed for total in sums for signed in (size, -size)]
    return sums


def _binomial_p(fewer: int, tosses: int) -> float:
    """Twice the chance of at most *fewer* heads. Logarithms keep any number of tosses in range."""
    ways = math.lgamma(tosses + 1) - math.lgamma(fewer + 1) - math.lgamma(tosses - fewer + 1)
    term, tail = math.exp(ways - tosses * math.log(2)), 0.0
    for heads in range(fewer, -1, -1):
        tail += term
        term *= heads / (tosses - heads + 1)
    return 1.0 if 2 * fewer + 1 >= tosses else 2 * tail


def _normal_p(z: float) -> float:
    return math.erfc(abs(z) / math.sqrt(2))
