"""Starts ranks with mpirun: on this machine, or on hosts that are its network namespaces."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
SUBNET = "10.213.0"

# mpirun calls this script instead of ssh. Each host gets its own name and core.
AGENT = """#!/bin/sh
case $1 in {cases} esac
shift
exec ip netns exec $host taskset -c $core unshare --uts sh -c "hostname $host; $*"
"""


def on_this_machine(ranks: int) -> list[str]:
    return [*MPIRUN, "-n", str(ranks), sys.executable]


def ip(*words: str) -> None:
    subprocess.run(["ip", *words], check=True, capture_output=True)


@contextmanager
def on_two_hosts() -> Iterator[list[str]]:
    """A command that starts Python on both hosts, which are linked only by TCP. Requires root."""
    names = [f"plait-{os.getpid()}-{i}" for i in range(2)]
    addresses = [f"{SUBNET}.{i + 1}" for i in range(2)]
    cores = 2 * sorted(os.sched_getaffinity(0))
    with ExitStack() as stack:
        for name in names:
            ip("netns", "add", name)
            stack.callback(ip, "netns", "delete", name)
        ip("-n", names[0], "link", "add", "wire", "type", "veth", "peer", "wire", "netns", names[1])
        for name, address in zip(names, addresses, strict=True):
            ip("-n", name, "address", "add", f"{address}/24", "dev", "wire")
            for link in ("lo", "wire"):
                ip("-n", name, "link", "set", link, "up")

        agent = Path(stack.enter_context(tempfile.TemporaryDirectory()), "agent")
        cases = (f"{addresses[i]}) host={names[i]} core={cores[i]};;" for i in range(2))
        agent.write_text(AGENT.format(cases=" ".join(cases)))
        agent.chmod(0o755)
        settings = {
            "plm_rsh_agent": str(agent),
            "pml": "ob1",
            "btl": "tcp,self",
            "btl_tcp_if_include": "wire",
            "oob_tcp_if_include": "wire",
        }
        yield [
            *("ip", "netns", "exec", names[0], "taskset", "-c", str(cores[0])),
            *MPIRUN,
            *(word for pair in settings.items() for word in ("--mca", *pair)),
            *("--host", ",".join(addresses), "-n", "2", sys.executable),
        ]
