"""Shows what a piece of code ran on."""

import html
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from xlarun import _native
from xlarun._retraces import change_before

_SHOWN_ARGUMENTS = 6
_SHOWN_KERNELS = 12
# What tracing adds to the name of a Python function.
_TRACED_NAME = re.compile(r"__(?:xlarun|inference)_(.+)_\d+")
_PASS_NAME = re.compile(r"(?:__inference_)?__(forward|backward)_(.+?)_\d+(?:_\d+)?")
_PART_NAME = re.compile(r"(.+)_split_[0-9a-f]+_\d+")

listeners: dict[int, Counter[tuple[bytes, str]]] = {}
"""For each `explain` in progress, the calls that `all_functions` has left alone, by function and reason."""


def note_declined(function: bytes, reason: str) -> None:
    """Notes that a call of a plain `tf.function` stays with TensorFlow."""
    for declined in list(listeners.values()):
        declined[function, reason] += 1


def _readable(function: str) -> str:
    if match := _PART_NAME.fullmatch(function):
        return f"a part of {_readable(match[1])}"
    if match := _PASS_NAME.fullmatch(function):
        return f"the {match[1]} pass of {match[2]}"
    return match[1] if (match := _TRACED_NAME.fullmatch(function)) else function


def _count_of_calls(count: int) -> str:
    return f"{count} call{'s' * (count != 1)}"


class Call(NamedTuple):
    """The calls of one function with one signature."""

    function: str
    signature: list[str]
    outcome: str
    """`compiled`, `partly compiled`, `not compiled` or `not compiled yet`."""
    refusals: list[str]
    """Each op that is left to TensorFlow, with its source line and the reason."""
    change: str | None
    """How the signature differs from the one that was compiled before it."""
    compile_seconds: float
    calls: int
    run_seconds: float
    """In compiled code. The parts of a function that is partly compiled are listed on their own."""
    kernel_seconds: dict[str, float]
    """The part of that in each kernel, by the name of its main op, which starts with its layer's."""

    def title(self) -> str:
        """Returns the function with its first arguments."""
        hidden = len(self.signature) - _SHOWN_ARGUMENTS
        shown = self.signature[:_SHOWN_ARGUMENTS] + ([f"and {hidden} more"] if hidden > 0 else [])
        return f"{_readable(self.function)}({', '.join(shown)})"

    def details(self) -> list[str]:
        """Returns what happened, a line for each fact."""
        summary = f"{self.outcome}, {_count_of_calls(self.calls)}"
        if self.run_seconds:
            each, compiling = self.run_seconds / self.calls * 1e3, self.compile_seconds * 1e3
            summary += f" of {each:.3f} ms after {compiling:.1f} ms of compiling"
        changes = [f"compiled again because {self.change}"] if self.change else []
        refusals = [f"left to TensorFlow: {refusal}" for refusal in self.refusals]
        return [summary, *changes, *refusals, *self._slowest_kernels()]

    def _slowest_kernels(self) -> list[str]:
        times, total = Counter(self.kernel_seconds).most_common(), sum(self.kernel_seconds.values())
        if rest := times[_SHOWN_KERNELS:]:
            times[_SHOWN_KERNELS:] = [(f"{len(rest)} more", sum(seconds for _, seconds in rest))]
        return [
            f"{seconds / self.calls * 1e3:8.3f} ms {seconds / total:4.0%}  {name}" for name, seconds in times
        ]


def _comparison(earlier: Call | None, call: Call) -> list[str]:
    """A `tf.function` keeps no account of its traces, so one is compared with the last of the same name."""
    is_trace = call.function.startswith("__inference_") and not _PART_NAME.fullmatch(call.function)
    if earlier is None or earlier.function == call.function or call.change or not is_trace:
        return []
    pairs = enumerate(zip(call.signature, earlier.signature, strict=False))
    changes = [f"argument {index} is {new}, not {old}" for index, (new, old) in pairs if new != old]
    return [f"a separate trace from the last of this name: {change}" for change in changes[:1]]


class Declined(NamedTuple):
    """Calls of a plain `tf.function` that `enable(all_functions=True)` left to TensorFlow."""

    function: str
    reason: str
    calls: int


class _Section(NamedTuple):
    """A part of the report, as plain text that either form lays out."""

    title: str
    lines: list[str]

    def text(self) -> str:
        return "\n  ".join([self.title, *self.lines])

    def html(self) -> str:
        lines = "".join(f"<dd>{html.escape(line)}</dd>" for line in self.lines)
        return f"<dt><code>{html.escape(self.title)}</code></dt>{lines}"


@dataclass(frozen=True)
class Explanation:
    """What `explain` found. It prints as text, and shows as HTML in a notebook."""

    result: Any
    seconds: float
    calls: list[Call]
    declined: list[Declined]

    def _headline(self) -> str:
        compiled = sum(call.run_seconds for call in self.calls)
        if not self.calls:
            return f"Nothing ran through xlarun in {self.seconds * 1e3:.1f} ms."
        return f"Of {self.seconds * 1e3:.1f} ms, {compiled * 1e3:.1f} ms went in compiled code."

    def _sections(self) -> Iterator[_Section]:
        latest: dict[str, Call] = {}
        for call in self.calls:
            earlier, latest[_readable(call.function)] = latest.get(_readable(call.function)), call
            yield _Section(call.title(), [*call.details(), *_comparison(earlier, call)])
        reasons: dict[str, list[str]] = {}
        for function, reason, calls in self.declined:
            reasons.setdefault(function, []).append(f"{_count_of_calls(calls)} on TensorFlow: {reason}")
        for function, lines in reasons.items():
            yield _Section(_readable(function), lines)

    def __repr__(self) -> str:
        return "\n".join([self._headline(), *(section.text() for section in self._sections())])

    def _repr_html_(self) -> str:
        return f"<p>{self._headline()}</p><dl>{''.join(section.html() for section in self._sections())}</dl>"


def explain(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Runs `f(*args, **kwargs)`, and reports on every call that any thread made through xlarun meanwhile."""
    listener = _native.listen()
    listeners[listener] = Counter()
    start = time.perf_counter()
    try:
        result = f(*args, **kwargs)
    finally:
        seconds = time.perf_counter() - start
        records, declined = _native.collect(listener), listeners.pop(listener)
    for record in records:
        record["change"] = record["change"] or change_before(record["function"])
    return Explanation(
        result,
        seconds,
        [Call(**record) for record in records],
        [Declined(name.decode(), reason, calls) for (name, reason), calls in list(declined.items())],
    )
