"""As much of rules_python as this workspace uses, on the Python in PATH."""

_ImportsInfo = provider("Folders for Python's path, relative to the workspace.", fields = ["folders"])

_ATTRIBUTES = {
    "data": attr.label_list(allow_files = True),
    "deps": attr.label_list(providers = [_ImportsInfo]),
    "imports": attr.string_list(),
    "srcs": attr.label_list(allow_files = [".py"]),
}

def _gather(ctx):
    own = ctx.runfiles(ctx.files.srcs + ctx.files.data)
    runfiles = own.merge_all([dep[DefaultInfo].default_runfiles for dep in ctx.attr.deps])
    return runfiles, depset(ctx.attr.imports, transitive = [dep[_ImportsInfo].folders for dep in ctx.attr.deps])

def _library(ctx):
    runfiles, folders = _gather(ctx)
    return [DefaultInfo(files = depset(ctx.files.srcs), runfiles = runfiles), _ImportsInfo(folders = folders)]

def _test(ctx):
    runfiles, folders = _gather(ctx)
    path = ":".join(["$PWD/" + folder for folder in folders.to_list()])
    launcher = ctx.actions.declare_file(ctx.label.name)
    command = 'PYTHONPATH="%s" exec python3 %s "$@"' % (path, ctx.file.main.short_path)
    ctx.actions.write(launcher, "#!/bin/sh\n%s\n" % command, is_executable = True)
    return [DefaultInfo(executable = launcher, runfiles = runfiles)]

py_library = rule(_library, attrs = _ATTRIBUTES)
py_test = rule(_test, attrs = _ATTRIBUTES | {"main": attr.label(allow_single_file = True)}, test = True)
