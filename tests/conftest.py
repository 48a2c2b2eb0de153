"""Settings that must be made before TensorFlow is imported, and fixtures that several files use."""

import os
import types

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")


@pytest.fixture
def stopped_clock(monkeypatch):
    """Nothing takes any time, so `all_functions` always tries xlarun, which never loses."""
    for module in ("_adoption", "_race"):
        monkeypatch.setattr(f"xlarun.{module}.time", types.SimpleNamespace(perf_counter=lambda: 0.0))
    for cost in ("COMPILE", "OP", "EXECUTOR"):
        monkeypatch.setattr(f"xlarun._adoption._SECONDS_PER_{cost}", 0.0)
