"""The manual's Python examples, each page's in order."""

import re
from pathlib import Path

import pytest

from support import run_python

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    # In a file, so that AutoGraph can read their source.
    (tmp_path / "examples.py").write_text("\n".join(EXAMPLE.findall(page.read_text())))
    script = """
        import os, runpy, sys
        os.chdir(sys.argv[1])
        runpy.run_path(os.path.abspath("examples.py"))
        print("\\nfinished")
    """
    assert run_python(script, tmp_path).endswith("finished\n")
