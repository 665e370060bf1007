"""What the tree diagnosers share: a leaf gives the answer, and signatures say whether to trust it."""

from functools import cached_property
from itertools import repeat
from typing import ClassVar

import numpy as np

from faultlens.arrays import Floats, Ints, has_gaps, require, require_floats, require_indices
from faultlens.baseline.baseline import Baseline
from faultlens.coded import Coded, distinct_rows
from faultlens.diagnosis.answers import Diagnosis, Rule, known_faults, unknown_fault
from faultlens.diagnosis.diagnoser import Diagnoser, Evidence, Guesses, guesses_from, soften
from faultlens.diagnosis.labels import faults_of
from faultlens.diagnosis.patterns import pattern_rules
from faultlens.diagnosis.signatures import OVERRULED, UNKNOWN, Signatures, bounded
from faultlens.diagnosis.tree import Bounds

_HAS_GAPS = -3
_LABELS_A_LEAF = 12


def leading_labels(probabilities: Floats) -> tuple[Ints, Floats]:
    """Each leaf's most probable labels and their probabilities; the rest round to nothing."""
    labels = np.argsort(-probabilities.round(9), axis=1, kind="stable")[:, :_LABELS_A_LEAF].copy()
    return labels, np.maximum(np.take_along_axis(probabilities, labels, axis=1), 1e-9)


def leaf_checks(labels: Ints, probabilities: Floats, signatures: Signatures, width: int) -> tuple[Ints, Ints, Ints]:
    """The label that each leaf names; the clouds, its own and its plausible ones first; how many those are."""
    nearness = np.zeros((len(labels), width), np.int64)
    np.put_along_axis(nearness, labels, (probabilities >= 0.001) * (1 + (labels == labels[:, :1])), axis=1)
    nearness = nearness[:, signatures.classes]
    return labels[:, 0].copy(), np.argsort(-nearness, axis=1, kind="stable").copy(), (nearness > 0).sum(axis=1)


class TreeDiagnoser(Diagnoser, frozen=True, kw_only=True):
    can_be_overruled: ClassVar[bool]

    signatures: Signatures
    leaf_labels: Ints  # (leaves, a few), the most probable first
    leaf_probabilities: Floats

    def leaves(self, baseline: Baseline, deviations: Floats, levels: Ints) -> Ints:
        raise NotImplementedError

    def bounds(self, leaf: int) -> Bounds:
        raise NotImplementedError

    def condition(self, evidence: Evidence, feature: int, low: float, high: float) -> str:
        """One merged condition of a rule, in the user's variable names."""
        raise NotImplementedError

    def check(self, baseline: Baseline) -> None:
        require(self.leaf_labels.ndim == 2 and self.leaf_labels.size and 0.1 < self.temperature < 100, "leaves")
        require_indices(self.leaf_labels, *self.leaf_labels.shape, below=len(self.labels))
        require_floats(self.leaf_probabilities, *self.leaf_labels.shape, positive=True)
        require(all(map(faults_of, self.labels)) and self.leaf_probabilities.max() <= 1.001, "labels")
        self.signatures.check(baseline, len(self.labels))

    @cached_property
    def _leaf_checks(self) -> tuple[Ints, Ints, Ints]:
        return leaf_checks(self.leaf_labels, self.leaf_probabilities, self.signatures, len(self.labels))

    @cached_property
    def _answers(self) -> dict[int, Diagnosis]:
        return {UNKNOWN: unknown_fault(self.name)}

    def _outcomes(self, evidence: Evidence) -> tuple[Ints, Floats, Ints]:
        """For the signalled rows: a leaf or the reason for none, their deviations, and their levels."""
        deviations = bounded(evidence.deviations.compress(evidence.signalled, axis=0), evidence.baseline.free)
        levels = evidence.levels.compress(evidence.signalled, axis=0)
        leaves = self.leaves(evidence.baseline, deviations, levels)
        judged = self.signatures.judge(deviations, levels, leaves, *self._leaf_checks)
        leaves = judged if self.can_be_overruled else np.where(judged == UNKNOWN, UNKNOWN, leaves)
        if has_gaps(deviations):
            leaves[np.isnan(deviations).any(axis=1)] = _HAS_GAPS
        if levels.size:
            leaves[(levels < 0).any(axis=1) & (leaves >= 0)] = OVERRULED
        return leaves, deviations, levels

    def guess(self, evidence: Evidence) -> Guesses:
        leaves, deviations, levels = self._outcomes(evidence)
        out, known, overruled = (
            np.zeros((len(leaves), len(self.labels))),
            np.flatnonzero(leaves >= 0),
            leaves == OVERRULED,
        )
        out[known[:, None], self.leaf_labels[leaves[known]]] = self.leaf_probabilities[leaves[known]]
        out[overruled] = self.signatures.posterior(deviations[overruled], levels[overruled], len(self.labels))
        return guesses_from(self.labels, out)

    def diagnose(self, evidence: Evidence, memory: Floats) -> Coded[Diagnosis]:
        leaves, deviations, levels = self._outcomes(evidence)
        firsts, codes = distinct_rows(leaves.reshape(-1, 1))
        known = self._answers
        answers = [
            known.get(leaf) or (self._at_leaf(evidence, leaf) if leaf >= 0 else known[UNKNOWN])
            for leaf in leaves[firsts].tolist()
        ]
        if len(rows := (leaves < UNKNOWN).nonzero()[0]):
            codes[rows] = np.arange(len(answers), len(answers) + len(rows))
            answers += self._without_tree(evidence, deviations[rows], levels[rows])
        return Coded(answers, codes)

    def rules(self, evidence: Evidence) -> list[Rule]:
        answers = (self._at_leaf(evidence, leaf) for leaf in range(len(self.leaf_labels)))
        return [Rule(answer.label or "", answer.rule, answer.probability) for answer in answers]

    def _at_leaf(self, evidence: Evidence, leaf: int) -> Diagnosis:
        rule = [self.condition(evidence, feature, *limits) for feature, limits in self.bounds(leaf).items()]
        (self._answers[leaf],) = known_faults(
            self.name,
            [self.labels[label] for label in self.leaf_labels[leaf]],
            soften(self.leaf_probabilities[leaf : leaf + 1], self.temperature),
            [rule or ["the measurements match the trained fault"]],
        )
        return self._answers[leaf]

    def _without_tree(self, evidence: Evidence, deviations: Floats, levels: Ints) -> list[Diagnosis]:
        """For overruled leaves, and for rows with gaps: guessing a split's value would feign certainty."""
        labels, gappy = len(self.labels), np.isnan(deviations.sum(axis=1))
        probabilities = np.empty((len(deviations), labels))
        for rows, posterior in ((~gappy, self.signatures.posterior), (gappy, self.signatures.posterior_with_gaps)):
            if rows.any():
                probabilities[rows] = posterior(deviations[rows], levels[rows], labels)
        known = probabilities.sum(axis=1) > 0
        rules = pattern_rules(evidence, deviations[known], repeat("this pattern is closest to the fault's signature"))
        found = iter(
            known_faults(self.name, self.labels, soften(probabilities[known], max(self.temperature, 1)), rules)
        )
        return [next(found) if is_known else self._answers[UNKNOWN] for is_known in known.tolist()]
