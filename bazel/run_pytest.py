"""The entry of the Bazel tests: runs pytest on the files that it is given."""

import sys

import pytest

sys.exit(pytest.main(["--quiet", "-p", "no:cacheprovider", *sys.argv[1:]]))
