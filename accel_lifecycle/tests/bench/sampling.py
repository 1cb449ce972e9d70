"""Measurements that can be compared on a busy machine."""

from concurrent import futures
import dataclasses
import gc
import multiprocessing
import operator
import statistics
import time
import tracemalloc

from accel_lifecycle.tests.bench import rows


def in_turns(rounds, *sides):
    """The first side's median result, and each other's by its median ratio to that.

    They take turns, in alternating order. A machine's speed drifts less within a
    turn than between turns, so each ratio is taken within one.
    """
    results = {side: [] for side in sides}
    for number in range(rounds):
        for side in reversed(sides) if number % 2 else sides:
            results[side].append(side())
    first = results[sides[0]]
    return [
        statistics.median(first) * statistics.median(map(operator.truediv, each, first))
        for each in results.values()
    ]


def cpu_ms(function, clock=time.process_time):
    """The CPU time of one call. Only its own garbage is collected meanwhile."""
    gc.collect()
    gc.freeze()
    began = clock()
    function()
    return (clock() - began) * 1000


def peak_kib(function):
    """The most that Python holds during one call, beyond what it held before."""
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1] / 1024
    finally:
        tracemalloc.stop()


def rows_from_new_process(measure, *args):
    """A target cannot be pickled, so only its verdict comes back."""
    for row, text, holds in in_new_process(_judged, measure, *args):
        target = rows.Target(text, lambda *_, holds=holds: holds) if text else None
        yield dataclasses.replace(row, target=target)


def _judged(measure, *args):
    return [
        (
            dataclasses.replace(row, target=None),
            row.target and row.target.text,
            row.target and row.target.holds(row.baseline, row.measured),
        )
        for row in measure(*args)
    ]


def in_new_process(function, *args):
    """Nova and Cyborg cannot share an interpreter, and neither can be unloaded."""
    with futures.ProcessPoolExecutor(1, multiprocessing.get_context('spawn')) as pool:
        return pool.submit(function, *args).result()
