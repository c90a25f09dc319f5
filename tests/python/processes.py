"""Runs a command, or Python source, in a child process."""

import os
import subprocess
import sys

# The characters of each stream that a failure shows. A build or PLAIT_DEBUG prints far more.
TAIL = 8000
# Whether this is `make sanitize`.
SANITIZED = "ASAN_OPTIONS" in os.environ


def run_process(*command, status=0, cwd=None, timeout=None, limits="", input=None, **variables):
    """It must end with `status`. `limits` are for ulimit, and `variables` join its environment."""
    if limits:
        command = "bash", "-c", f'ulimit {limits}; exec "$@"', "-", *command
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    result = subprocess.run(
        command,
        cwd=cwd,
        env=environment,
        capture_output=True,
        text=True,
        timeout=timeout,
        input=input,
    )
    assert result.returncode == status, result.stdout[-TAIL:] + result.stderr[-TAIL:]
    return result


def run_python(source, *arguments, **options):
    return run_process(sys.executable, "-c", source, *arguments, **options)
