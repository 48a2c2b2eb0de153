"""Finds the machine's own Rust toolchain and TensorFlow, which the build uses."""

_PASSED_ON = ["CARGO_HOME", "CARGO_TARGET_DIR", "HOME", "PATH", "RUSTUP_HOME"]

_LOCATE = "import importlib.util as finder; print(finder.find_spec('tensorflow').submodule_search_locations[0])"

def _host_tools(ctx):
    python = ctx.getenv("PYO3_PYTHON", "python3")
    variables = {name: ctx.getenv(name) for name in _PASSED_ON}
    found = ctx.execute([python, "-c", _LOCATE])
    if found.return_code:
        fail("%s has no TensorFlow. Activate an environment that has, or set PYO3_PYTHON." % python)

    # Reading the file watches it, and its hash has the actions run again for another TensorFlow.
    release = ctx.read(found.stdout.strip() + "/tools/pip_package/setup.py", watch = "yes")
    lines = ["# TensorFlow %d" % hash(release)] + [
        "export %s='%s'" % (name, value.replace("'", "'\\''"))
        for name, value in dict(variables, PYO3_PYTHON = python).items()
        if value
    ]
    ctx.file("environment.sh", "\n".join(lines) + "\n")
    ctx.file("BUILD.bazel", "exports_files(['environment.sh'])\n")

host_tools = repository_rule(
    implementation = _host_tools,
    doc = "Writes `environment.sh`, which an action sources to see the tools as the user's shell does.",
)
