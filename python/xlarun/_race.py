"""Decides, from the times of its calls, whether a function runs on TensorFlow or on xlarun."""

import math
import threading
import time

# Compiles and slower calls may cost this share of the time that passes.
_ALLOWED_SHARE = 0.035
# Enough for one small compile, and a thousandth of what importing TensorFlow takes.
_HEAD_START_SECONDS = 0.002
_REQUIRED_GAIN = 1.02
# Lengths of laps, in calls.
_FIRST_LAP_ON_TENSORFLOW = 2
_FIRST_LAP_ON_XLARUN = 4
_LONGEST_LAP_ON_XLARUN = 64
# TensorFlow is timed again after this many calls on xlarun, and then ever more rarely.
_FIRST_REVIEW = 28


class Budget:
    """The time that may still be lost to trying xlarun. It grows as time passes, and by what xlarun saves."""

    def __init__(self) -> None:
        self._start, self._balance = time.perf_counter(), _HEAD_START_SECONDS

    def add(self, seconds: float) -> None:
        """Notes time that was saved, or lost if it is negative."""
        self._balance += seconds

    def covers(self, seconds: float) -> bool:
        """Whether that much may be lost now."""
        return seconds <= self._balance + (time.perf_counter() - self._start) * _ALLOWED_SHARE


class Race:
    """The calls of one function with one set of shapes, in laps that each run on one engine.

    xlarun keeps the function while each of its laps beats TensorFlow's latest. After a loss it waits four
    times as long as it did before. The first call after a switch warms up, and is not compared.
    """

    def __init__(self, budget: Budget, trial_seconds: float) -> None:
        self.is_on_xlarun = False
        self.tensorflow_seconds = 0.0
        """The mean of a call, in its latest lap."""
        self.xlarun_seconds: float | None = None
        self._budget, self._lock = budget, threading.Lock()
        self._trial_seconds = trial_seconds
        """What the next move to xlarun is expected to cost."""
        self._wait = _FIRST_LAP_ON_TENSORFLOW
        self._calls_to_review = self._review_period = _FIRST_REVIEW
        self._seconds_on_tensorflow = 0.0
        self._fastest = math.inf
        self._is_warm = False
        self._start(self._wait)

    @property
    def is_lost(self) -> bool:
        """Whether xlarun's latest lap was no faster than TensorFlow's."""
        ours = self.xlarun_seconds
        return ours is not None and ours * _REQUIRED_GAIN > self.tensorflow_seconds

    def may_spend(self, seconds: float) -> bool:
        """Whether xlarun has earned that much time. If not, the race goes back to TensorFlow until it has."""
        with self._lock:
            if self._has_earned(seconds):
                return True
            self._trial_seconds = seconds
            self._switch(False, self._wait)
            return False

    def record(self, seconds: float) -> None:
        """Notes a call, from any thread."""
        with self._lock:
            self._record(seconds)

    def _record(self, seconds: float) -> None:
        if not self._is_warm:
            self._is_warm = True
            if self.is_on_xlarun:
                self._budget.add(self.tensorflow_seconds - seconds)
            return
        self._calls += 1
        self._seconds += seconds
        if not self.is_on_xlarun:
            if self._calls >= self._lap:
                self._end_lap_on_tensorflow()
            return
        self._fastest = min(self._fastest, seconds)
        if self._calls >= self._lap or self._seconds > self._lap * self.tensorflow_seconds:
            self._end_lap_on_xlarun()

    def _has_earned(self, seconds: float) -> bool:
        """Calls that have not yet taken as long as a trial would are unlikely to repay it."""
        return seconds <= self._seconds_on_tensorflow and self._budget.covers(seconds)

    def _switch(self, to_xlarun: bool, lap: int) -> None:
        self.is_on_xlarun, self._is_warm = to_xlarun, False
        self._start(lap)

    def _start(self, lap: int) -> None:
        self._lap, self._calls, self._seconds, self._fastest = lap, 0, 0.0, math.inf

    def _end_lap_on_tensorflow(self) -> None:
        self.tensorflow_seconds = self._seconds / self._calls
        self._seconds_on_tensorflow += self._seconds
        if not self._trial_seconds or self._has_earned(self._trial_seconds):
            self._switch(True, _FIRST_LAP_ON_XLARUN)
        else:
            self._start(self._lap)

    def _end_lap_on_xlarun(self) -> None:
        self.xlarun_seconds = self._seconds / self._calls
        self._budget.add(self._calls * self.tensorflow_seconds - self._seconds)
        # Another such lap would have a call that warms up, but perhaps no hiccup.
        self._trial_seconds = (self._calls + 1) * max(self._fastest - self.tensorflow_seconds, 0.0)
        self._calls_to_review -= self._calls
        if self.is_lost:
            self._wait *= 4
            self._switch(False, self._wait)
        elif self._calls_to_review <= 0:
            self._review_period *= 8
            self._calls_to_review, self._wait = self._review_period, _FIRST_LAP_ON_TENSORFLOW
            self._switch(False, self._wait)
        else:
            self._start(min(2 * self._lap, _LONGEST_LAP_ON_XLARUN))
