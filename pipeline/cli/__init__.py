"""The `mindread` command, which is a thin adapter over `pipeline.operations`.

Only the adapters print, exit or handle signals. Each command imports its operation when it runs,
so that `--help` is quick. A command's docstring is its help text.
"""
