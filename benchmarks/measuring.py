"""Timing, and printing each figure beside its target."""

import os
import subprocess
import sys
import tracemalloc
from time import perf_counter

import numpy as np

# A child's peak memory starts at its parent's, so a small process has to stand between.
WATCHER = """
import resource, subprocess, sys
status = subprocess.run(sys.argv[1:], stderr=subprocess.DEVNULL).returncode
print(status, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def timed(work, *arguments, **keywords):
    """Return the result of a call, and its seconds."""
    start = perf_counter()
    return work(*arguments, **keywords), perf_counter() - start


def race(*works, rounds=3):
    """Return each one's median seconds. They take turns, so a slow spell slows them all."""
    return np.median([[timed(work)[1] for work in works] for _ in range(rounds)], axis=0)


def clocked(work):
    """Return the seconds on the wall and those of the processors, with any child processes'."""
    start = sum(os.times()[:4])
    return np.array([timed(work)[1], sum(os.times()[:4]) - start])


def watched(*arguments, statuses=(0,)):
    """Run Python with these arguments. Return the words that it printed, and its peak bytes."""
    command = [sys.executable, "-c", WATCHER, sys.executable, *map(str, arguments)]
    *words, status, peak = subprocess.check_output(command, text=True).split()
    if int(status) not in statuses:
        raise subprocess.CalledProcessError(int(status), command[3:])
    return words, int(peak) * (1 if sys.platform == "darwin" else 1024)


def peak_bytes(work):
    """The most that Python and NumPy hold during the work, beyond what they held before."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells):
    row(*cells)
    row(*["---"] * len(cells))


def targets_header():
    header("what", "measured", "ratio", "target", "")


def against_target(what, measured, ratio, *, most=np.inf, least=0):
    target = f"at least {least:.3g}" if least else f"at most {most:.3g}" if most < np.inf else ""
    row(what, measured, f"{ratio:.3g}", target, verdict(least <= ratio <= most) if target else "")


def verdict(met):
    return "met" if met else "MISSED"
