"""Decides, from the times of its calls, whether a function runs on TensorFlow or on xlarun."""

import time

# Compiles and slower calls may cost this share of the time that passes, and this much at a stretch.
_ALLOWED_SHARE = 0.02
_ALLOWED_SECONDS = 0.05
_REQUIRED_GAIN = 1.02
# Lengths of laps, in calls.
_FIRST_LAP_ON_TENSORFLOW = 2
_FIRST_LAP_ON_XLARUN = 4
_LONGEST_LAP_ON_XLARUN = 64
# TensorFlow is timed again after this many calls on xlarun, and then ever more rarely.
_FIRST_REVIEW = 28


class Budget:
    """The time that may still be lost to trying xlarun. What xlarun saves is paid into it."""

    def __init__(self) -> None:
        self._seconds, self._as_of = _ALLOWED_SECONDS, time.perf_counter()

    def add(self, seconds: float) -> None:
        """Notes time that was saved, or lost if it is negative."""
        now = time.perf_counter()
        earned = self._seconds + (now - self._as_of) * _ALLOWED_SHARE
        self._seconds, self._as_of = min(min(earned, _ALLOWED_SECONDS) + seconds, _ALLOWED_SECONDS), now

    def is_spent(self) -> bool:
        """Whether first trials must wait."""
        self.add(0.0)
        return self._seconds < 0


class Race:
    """The calls of one function with one set of shapes, in laps that each run on one engine.

    xlarun keeps the function while each of its laps beats TensorFlow's latest. After a loss it waits four
    times as long as it did before. The first call after a switch warms up, and is not compared.
    """

    def __init__(self, budget: Budget) -> None:
        self.is_on_xlarun = False
        self.tensorflow_seconds = 0.0
        """The mean of a call, in its latest lap."""
        self.xlarun_seconds: float | None = None
        self._budget = budget
        self._wait = _FIRST_LAP_ON_TENSORFLOW
        self._calls_to_review = self._review_period = _FIRST_REVIEW
        self._seconds_on_tensorflow = 0.0
        self._is_warm = False
        self._start(self._wait)

    @property
    def is_lost(self) -> bool:
        """Whether xlarun's latest lap was no faster than TensorFlow's."""
        ours = self.xlarun_seconds
        return ours is not None and ours * _REQUIRED_GAIN > self.tensorflow_seconds

    def record(self, seconds: float, compile_seconds: float) -> None:
        """Notes a call. xlarun is tried only once the calls have taken longer than a compile would."""
        if not self._is_warm:
            self._is_warm = True
            if self.is_on_xlarun:
                self._budget.add(self.tensorflow_seconds - seconds)
            return
        self._calls += 1
        self._seconds += seconds
        if not self.is_on_xlarun:
            if self._calls >= self._lap:
                self._end_lap_on_tensorflow(compile_seconds)
        elif self._calls >= self._lap or self._seconds > self._lap * self.tensorflow_seconds:
            self._end_lap_on_xlarun()

    def _switch(self, to_xlarun: bool, lap: int) -> None:
        self.is_on_xlarun, self._is_warm = to_xlarun, False
        self._start(lap)

    def _start(self, lap: int) -> None:
        self._lap, self._calls, self._seconds = lap, 0, 0.0

    def _end_lap_on_tensorflow(self, compile_seconds: float) -> None:
        self.tensorflow_seconds = self._seconds / self._calls
        self._seconds_on_tensorflow += self._seconds
        is_first_trial = self.xlarun_seconds is None
        if is_first_trial and (self._seconds_on_tensorflow < compile_seconds or self._budget.is_spent()):
            self._start(self._lap)
        else:
            self._switch(True, _FIRST_LAP_ON_XLARUN)

    def _end_lap_on_xlarun(self) -> None:
        self.xlarun_seconds = self._seconds / self._calls
        self._budget.add(self._calls * self.tensorflow_seconds - self._seconds)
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
