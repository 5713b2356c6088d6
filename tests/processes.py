"""Commands in processes of their own, which a test can kill, limit, or run side by side."""

import multiprocessing
import os
import resource
import signal
from itertools import count

import sqlalchemy as sa

from longeval_cli.cli import main

# Forks of a process that has done the imports start in milliseconds.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["longeval_cli.cli.logs", "alembic.command", "sqlalchemy.dialects.postgresql", "psycopg"]
)


def start(*arguments, said, killed_at_statement=None, file_size=None):
    """Start a command line. Its messages go to the file `said`."""
    details = ([str(argument) for argument in arguments], said, killed_at_statement, file_size)
    process = _CONTEXT.Process(target=_run, args=details)
    process.start()
    return process


def status(process):
    process.join()
    return process.exitcode


def _run(arguments, said, killed_at_statement, file_size):
    with open(said, "w") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    if file_size:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_size, file_size))
    statements = count()

    @sa.event.listens_for(sa.Engine, "before_cursor_execute")
    def kill(*_):
        if next(statements) == killed_at_statement:
            os.kill(os.getpid(), signal.SIGKILL)

    main(arguments)
