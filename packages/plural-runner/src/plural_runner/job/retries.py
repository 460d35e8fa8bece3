"""Decide whether a Trial whose start wasn't accepted gets another, and wait until it may."""

import random

from plural_runner.job.link import Link, NotAcceptedError
from plural_runner.job.pace import BUSY_SECONDS, Pace

_FIRST_BACKOFF_SECONDS = 0.5
_LONGEST_BACKOFF_SECONDS = 15
_MOST_OUTAGES = 3


class Retries:
    """Made at a Trial's first failure."""

    def __init__(self, pace: Pace, link: Link, allowed: int) -> None:
        self._pace, self._link, self._allowed = pace, link, allowed
        self._failures = self._busy_replies = self._outages = 0
        self._busy_seconds = 0.0
        self._recoveries = pace.recoveries

    async def wait(self, failure: NotAcceptedError, accepted_before: int) -> bool:
        """*accepted_before* is `Pace.accepted` from when the failed start was sent."""
        pace = self._pace
        if failure.busy_seconds is not None:
            seconds = max(failure.busy_seconds, _backoff(self._busy_replies) / 4)
            self._busy_replies += 1
            self._busy_seconds += seconds
            if self._busy_seconds <= BUSY_SECONDS:
                pace.busy(seconds)
                return True
            failure.args = (f"{failure} It was busy for longer than {BUSY_SECONDS} s.",)
        elif failure.passing and self._failures < self._allowed:
            self._failures += 1
            await pace.back_off(_backoff(self._failures - 1))
            return True
        patient = failure.passing and self._allowed > 0
        await pace.look_into(failure, self._link, accepted_before, patient=patient)
        if not patient or pace.recoveries == self._recoveries or self._outages == _MOST_OUTAGES:
            return False
        # The whole service was down and is back, so those failures weren't this Trial's.
        self._failures, self._outages, self._recoveries = 0, self._outages + 1, pace.recoveries
        return True


def _backoff(failures: int) -> float:
    longest = min(_FIRST_BACKOFF_SECONDS * 2 ** min(failures, 10), _LONGEST_BACKOFF_SECONDS)
    return float(longest * random.uniform(0.75, 1))
