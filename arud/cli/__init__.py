"""The command line. Each command is a module that defines `add_arguments` and `run`.

A command imports heavy libraries inside `run`, so that `arud --help` starts quickly.
"""
