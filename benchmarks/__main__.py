"""Runs a suite from an installed package: `python -m xlarun.benchmarks demo`."""

import runpy
import sys
from pathlib import Path

# The suites import one another as they do when run.py is a script.
sys.path.insert(0, str(Path(__file__).parent))
runpy.run_module("run", run_name="__main__")
