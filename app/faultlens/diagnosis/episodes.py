"""Gathering each fault's evidence, row by row, over an alarm episode."""

from typing import NamedTuple

import numpy as np

from faultlens.arrays import Bools, Floats, Ints, kernel

TAIL_FREEDOM = 10.0
LARGEST_STEP = 10.0  # one row can put a fault this far behind, in log likelihood
LARGEST_LEAD = 200.0  # so a new fault takes over within about twenty rows
UNEXPLAINED = 3.0  # times a typical squared distance
QUIET_ROWS = 10  # in control for this long, an episode is over
MISFIT_SMOOTHING, LARGEST_D = 0.05, 25.0
ROWS_TO_TRUST = 30


class Tracked(NamedTuple):
    """For each signalled row."""

    scores: Floats  # (rows, labels): the episode's log evidence, 0 for the leader
    known: Bools  # the leader fits this row, and each variable's moving average of d under it is usual
    distances: Floats  # of this row under the leader
    lengths: Ints  # signalled rows in the episode so far
    d: Floats  # (rows, variables) of this row under the leader


@kernel
def track(
    points: Floats,
    runs: Ints,
    signalled: Bools,
    starts: Floats,
    steps: Floats,
    log_scales: Floats,
    usual_d: Floats,
    runaway: Floats,
    misfit_limit: float,
    reach: float,
    memory: Floats,
) -> tuple[Floats, Bools, Floats, Ints, Floats]:
    labels, width, count = len(steps), points.shape[1], signalled.sum()
    scores, known, distances = np.empty((count, labels)), np.empty(count, np.bool_), np.empty(count)
    lengths, d = np.empty(count, np.int64), np.empty((count, width))
    given, errors, logs, out = np.ones(2 * width + 1), np.empty((labels, width)), np.empty(labels), 0
    for row, run in enumerate(runs):
        state = memory[run]
        before, averages, totals = state[4 : 4 + width], state[4 + width : 4 + 2 * width], state[4 + 2 * width :]
        follows = state[0] > 0
        for j in range(width):
            given[j], given[width + j] = points[row, j], before[j] if follows else 1.0
            before[j] = points[row, j]
        state[0], state[1] = 1, 0 if signalled[row] else state[1] + 1
        if not signalled[row]:
            if state[1] >= QUIET_ROWS:
                state[2:4] = 0
                state[4 + width :] = 0
            continue

        maps = steps if follows else starts
        for label in range(labels):
            distance = 0.0
            for i in range(width):
                error = 0.0
                for j in range(maps.shape[2]):
                    error += maps[label, i, j] * given[j]
                errors[label, i] = error
                distance += error * error
            logs[label] = log_scales[int(follows), label] - (TAIL_FREEDOM + width) / 2 * np.log1p(
                distance / TAIL_FREEDOM
            )
        earlier = totals.argmax()
        # A row that no fault explains says little about which it is.
        best, say = logs.max(), 1.0 if (errors[logs.argmax()] ** 2).sum() < UNEXPLAINED * (width + 10) else 0.02
        for label in range(labels):
            totals[label] += say * max(logs[label] - best, -LARGEST_STEP)
        leader = totals.argmax()
        lead = totals[leader]
        for label in range(labels):
            scores[out, label] = totals[label] = max(totals[label] - lead, -LARGEST_LEAD)

        for j in range(width):
            pull = weight = 0.0
            for i in range(j, width):
                pull += maps[leader, i, j] * errors[leader, i]
                weight += maps[leader, i, j] ** 2
            d[out, j] = min(pull * pull / weight, LARGEST_D)
            averages[j] += MISFIT_SMOOTHING * (d[out, j] / usual_d[leader, j] - 1 - averages[j])
        state[2] += 1
        distances[out], lengths[out] = (errors[leader] ** 2).sum(), state[2]
        fits = 1 + averages.max() <= misfit_limit and distances[out] <= reach
        state[3] = fits + (state[3] if leader == earlier else 0)
        known[out] = fits or (runaway[leader] > 0 and state[3] >= ROWS_TO_TRUST)
        out += 1
    return scores, known, distances, lengths, d
