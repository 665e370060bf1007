"""Diagnosis from how the variables move from row to row, gathered over an alarm episode.

Each fault has its own first-order vector autoregression, drawn towards the faults' common one.
A row's evidence for each is its Student-t likelihood, and the episode adds these up.
"""

from functools import cached_property
from itertools import repeat
from typing import ClassVar, NamedTuple, Self

import numpy as np
from msgspec.structs import replace

from faultlens.arrays import Bools, Floats, Ints, has_gaps, kernel, require, require_floats
from faultlens.baseline.baseline import Baseline
from faultlens.baseline.covariance import whitening_of
from faultlens.charts.smoothing import smooth
from faultlens.coded import Coded
from faultlens.diagnosis.answers import Diagnosis, Rule, known_faults, unknown_fault
from faultlens.diagnosis.diagnoser import Diagnoser, Evidence, Examples, Guesses, guesses_from, soften
from faultlens.diagnosis.labels import faults_of
from faultlens.diagnosis.patterns import pattern_rules
from faultlens.diagnosis.signatures import bounded
from faultlens.errors import BadInputError
from faultlens.phase1.folds import assign_folds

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


MOST_NUMBERS = 20_000_000  # labels × variables², times five
RUNAWAY = 10.0  # times a typical squared distance
UNKNOWN_SHARE = 0.005  # of a trained fault's held-out rows
_SLOPE_PRIOR, _SCATTER_PRIOR = 20.0, 2.0  # in rows, and in rows for each variable
_BLOCK_ROWS = 20


def _points(evidence: Evidence) -> Floats:
    baseline = evidence.baseline
    points = bounded(evidence.deviations, baseline.free)
    if has_gaps(points):
        points[:, : baseline.free] = baseline.completed(points)
        points[np.isnan(points)] = 0
    return points


def _regress(before: Floats, after: Floats, slopes: Floats, scatter: Floats) -> tuple[Floats, Floats]:
    """Ridge regression towards `slopes`, and the scatter of its leave-one-out errors drawn towards `scatter`."""
    ridge = np.append(np.full(before.shape[1] - 1, _SLOPE_PRIOR), 1e-3)
    inverse = np.linalg.inv(before.T @ before + np.diag(ridge))
    fitted = inverse @ (before.T @ after + ridge[:, None] * slopes)
    errors = (after - before @ fitted) / np.maximum(1 - (before @ inverse * before).sum(axis=1), 0.3)[:, None]
    prior = _SCATTER_PRIOR * len(scatter)
    return fitted, (errors.T @ errors + prior * scatter) / (len(errors) + prior)


def _common_dynamics(before: Floats, after: Floats, classes: Ints) -> tuple[Floats, Floats]:
    """From the quieter half of the faults, each about its own mean: the plant's behaviour, not a fault's."""
    parts = [np.column_stack([before[classes == label], after[classes == label]]) for label in np.unique(classes)]
    parts = sorted((part - part.mean(axis=0) for part in parts), key=lambda part: (part**2).mean().round(9))
    width = after.shape[1]
    quiet = np.concatenate([np.zeros((0, 2 * width + 1)), *parts[: (len(parts) + 1) // 2]])
    return _regress(quiet[:, : width + 1], quiet[:, width + 1 :], np.zeros((width + 1, width)), np.eye(width))


def _previous_rows(runs: Ints) -> Ints:
    """Each row's predecessor in its run, or −1."""
    order, previous = np.argsort(runs, kind="stable"), np.full(len(runs), -1)
    follows = runs[order][1:] == runs[order][:-1]
    previous[order[1:][follows]] = order[:-1][follows]
    return previous


class Dynamic(Diagnoser, frozen=True, kw_only=True, tag="dynamic"):
    name: ClassVar[str] = "dynamic"

    # For each label, a map from (this row, the row before, 1) to independent unit errors, and one for a lone row.
    steps: Floats  # (labels, variables, 2 · variables + 1)
    starts: Floats  # (labels, variables, variables + 1)
    usual_d: Floats  # (labels, variables), on held-out rows
    misfit_limit: float
    reach: float
    # 1 for a fault that drives the plant ever further, as to a shutdown. Once it has fitted for a while,
    # no later row makes it unknown.
    runaway: Floats

    @classmethod
    def is_worth_trying(cls, examples: Examples) -> bool:
        baseline, labels = examples.evidence.baseline, len(examples.labels)
        return (
            baseline.serial and len(examples.classes) >= 30 * labels and 5 * labels * baseline.size**2 <= MOST_NUMBERS
        )

    @classmethod
    def _from_rows(cls, examples: Examples, seen: Bools) -> Self:
        baseline, width, classes = examples.evidence.baseline, examples.evidence.baseline.size, examples.classes
        to_white = np.eye(width)
        to_white[: baseline.free, : baseline.free] = baseline.whitening
        white, previous = _points(examples.evidence) @ to_white.T, _previous_rows(examples.evidence.runs)
        before, paired = np.column_stack([white[previous], np.ones(len(white))]), seen & (previous >= 0)
        common = _common_dynamics(before[paired], white[paired], classes[paired])
        steps, starts = [], []
        for label in range(len(examples.labels)):
            own, pairs = seen & (classes == label), paired & (classes == label)
            slopes, scatter = _regress(before[pairs], white[pairs], *common)
            steps.append(whitening_of(scatter) @ np.column_stack([to_white, -slopes[:-1].T @ to_white, -slopes[-1]]))
            mean, scatter = _regress(before[own, -1:], white[own], np.zeros((1, width)), np.eye(width))
            starts.append(whitening_of(scatter) @ np.column_stack([to_white, -mean[0]]))
        return cls(
            labels=examples.labels,
            steps=np.array(steps),
            starts=np.array(starts),
            usual_d=np.ones((len(steps), width)),
            misfit_limit=1e100,
            reach=1e100,
            runaway=np.zeros(len(steps)),
        )

    @classmethod
    def _held_out_fit(cls, examples: Examples, folds: Ints) -> tuple[Floats, Floats]:
        """Each row's d and distance under its own fault, fitted without the row's fold."""
        d, distances = np.zeros(examples.evidence.deviations.shape), np.zeros(len(folds))
        for fold in np.unique(folds):
            part = cls._from_rows(examples, folds != fold)
            for label, name in enumerate(examples.labels):
                own, one = examples.classes == label, slice(label, label + 1)
                alone = replace(part, labels=(name,), steps=part.steps[one], starts=part.starts[one])
                tracked = alone._track_from_start(examples.evidence.take(own)._replace(signalled=own[own]))
                unseen, rows = folds[own] == fold, own & (folds == fold)
                d[rows], distances[rows] = tracked.d[unseen], tracked.distances[unseen]
        return d, distances

    @classmethod
    def fit(cls, examples: Examples, effort: float = 1.0) -> Self:
        count, width = len(examples.classes), examples.evidence.baseline.size
        if 5 * len(examples.labels) * width**2 > MOST_NUMBERS:
            raise BadInputError("method=dynamic cannot hold this many labels and variables. Use method=cart.")
        whole = cls._from_rows(examples, np.ones(count, np.bool_))
        if effort < 1:
            return whole
        # How well a known fault fits on rows held out in short blocks sets what counts as unknown.
        block_rows = min(_BLOCK_ROWS, 1 + count // 20 // len(examples.labels))
        d, distances = cls._held_out_fit(examples, np.arange(count) // block_rows % 4)
        unforeseen = cls._held_out_fit(examples, assign_folds(examples.classes, examples.evidence.runs))[1]
        members = [examples.classes == label for label in range(len(examples.labels))]
        usual = np.array([(d[own].sum(axis=0) + 5) / (own.sum() + 5) for own in members]).clip(0.3)
        runs = np.unique(examples.evidence.runs, return_inverse=True)[1]
        memory = np.zeros((runs.max() + 1, width))
        misfit = 1 + smooth(
            d / usual[examples.classes] - 1, runs, np.ones(count, np.bool_), MISFIT_SMOOTHING, np.inf, memory
        ).max(axis=1)
        return replace(
            whole,
            usual_d=usual,
            runaway=np.array([float(np.quantile(unforeseen[own], 0.9) > RUNAWAY * (width + 10)) for own in members]),
            misfit_limit=max(float(np.quantile(misfit, 1 - UNKNOWN_SHARE)), 3.0),
            reach=5 * float(np.quantile(distances, 1 - UNKNOWN_SHARE)),
        )

    @property
    def memory_size(self) -> int:
        """Begun, quiet rows, the episode's length, the leader's rows that fitted; the last row; misfits; scores."""
        return int(4 + 2 * self.steps.shape[1] + len(self.labels))

    def check(self, baseline: Baseline) -> None:
        labels, width = len(self.labels), baseline.size
        require(labels and all(map(faults_of, self.labels)) and 0.1 < self.temperature < 100, "labels")
        require_floats(self.steps, labels, width, 2 * width + 1)
        require_floats(self.starts, labels, width, width + 1)
        require_floats(self.usual_d, labels, width, positive=True)
        require_floats(self.runaway, labels)
        require(np.isfinite(self._log_scales).all(), "dynamics")

    @cached_property
    def _log_scales(self) -> Floats:
        """The maps are lower triangular in this row's values."""
        with np.errstate(all="ignore"):
            return np.array([np.log(np.diagonal(maps, 0, 1, 2)).sum(axis=1) for maps in (self.starts, self.steps)])

    def _track(self, evidence: Evidence, memory: Floats) -> Tracked:
        maps = self.starts, self.steps, self._log_scales, self.usual_d, self.runaway, self.misfit_limit, self.reach
        return Tracked(*track(_points(evidence), evidence.runs, evidence.signalled, *maps, memory))

    def _track_from_start(self, evidence: Evidence) -> Tracked:
        return self._track(evidence, np.zeros((evidence.runs.max() + 1, self.memory_size)))

    def _probabilities(self, tracked: Tracked) -> Floats:
        return np.asarray(np.exp(tracked.scores) * tracked.known[:, None])

    def rules(self, evidence: Evidence) -> list[Rule]:
        means = -np.linalg.solve(self.starts[:, :, :-1], self.starts[:, :, -1:])[:, :, 0].astype(np.float64)
        conclusion = "the variables move from row to row as they did in this fault"
        patterns = pattern_rules(evidence, means, repeat(conclusion))
        return [Rule(label, tuple(pattern), None) for label, pattern in zip(self.labels, patterns, strict=True)]

    def guess(self, evidence: Evidence) -> Guesses:
        return guesses_from(self.labels, self._probabilities(self._track_from_start(evidence)))

    def diagnose(self, evidence: Evidence, memory: Floats) -> Coded[Diagnosis]:
        tracked = self._track(evidence, memory)
        known, deviations = tracked.known, evidence.deviations[evidence.signalled]
        rules = pattern_rules(evidence, deviations[known], map(_conclusion, tracked.lengths[known].tolist()))
        found = known_faults(self.name, self.labels, soften(np.exp(tracked.scores[known]), self.temperature), rules)
        return Coded([unknown_fault(self.name), *found], known.cumsum() * known)


def _conclusion(length: int) -> str:
    if length == 1:
        return "this pattern is closest to the fault's; more rows of the run will make it surer"
    return f"over {length} signalling rows, the variables have moved from row to row most as they do in this fault"
