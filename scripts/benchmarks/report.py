"""Timing and tables."""

import statistics
import time


def milliseconds(call, inputs):
    """How long `call` takes on each input."""
    taken = []
    for each in inputs:
        start = time.perf_counter()
        call(each)
        taken.append(1000 * (time.perf_counter() - start))
    return taken


def p50(values):
    return statistics.median(values)


def p95(values):
    return statistics.quantiles(values, n=20)[-1]


def header(*columns):
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    shown = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(shown)} |", flush=True)


def pair(figures):
    return " / ".join(f"{figure:.1f}" if figure < 100 else f"{figure:,.0f}" for figure in figures)
