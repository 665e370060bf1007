"""The tree diagnosers share this scheme: a leaf gives the answer, and the signatures say whether to trust it."""

from functools import cached_property
from itertools import repeat
from typing import ClassVar

import numpy as np

from faultlens.arrays import Floats, Ints, has_gaps, require, require_floats, require_indices
from faultlens.baseline.baseline import Baseline
from faultlens.coded import Coded, distinct_rows
from faultlens.diagnosis.answers import Diagnosis, Rule, known_faults, unknown_fault
from faultlens.diagnosis.diagnoser import Diagnoser, Evidence, Guesses, guesses_from, is_valid_temperature, soften
from faultlens.diagnosis.labels import faults_of
from faultlens.diagnosis.patterns import pattern_rules
from faultlens.diagnosis.signatures import OVERRULED, UNKNOWN, Signatures, bounded
from faultlens.diagnosis.tree import Bounds

_HAS_GAPS = -3  # Like UNKNOWN and OVERRULED, this stands in place of a leaf's number.
_LABELS_A_LEAF = 12  # A leaf stores only its leading labels, which bounds the model's size.
_PLAUSIBLE = 0.001  # A row is first compared with the labels that are at least this probable at its leaf.


def leading_labels(probabilities: Floats) -> tuple[Ints, Floats]:
    """Keep each leaf's most probable labels from `probabilities`, (leaves, labels).

    Returns the labels and their probabilities, both (leaves, a few), with the most probable first.
    """
    labels = np.argsort(-probabilities.round(9), axis=1, kind="stable")[:, :_LABELS_A_LEAF].copy()
    return labels, np.maximum(np.take_along_axis(probabilities, labels, axis=1), 1e-9)


def leaf_checks(labels: Ints, probabilities: Floats, signatures: Signatures, width: int) -> tuple[Ints, Ints, Ints]:
    """Prepare the `named`, `order` and `plausible` arguments of `Signatures.check_leaves`.

    `labels` and `probabilities` come from `leading_labels`, and `width` is the number of labels. Each leaf's order
    has the mixture components of the label that it names, then those of its other plausible labels, then the rest.
    """
    nearness = np.zeros((len(labels), width), np.int64)
    np.put_along_axis(nearness, labels, (probabilities >= _PLAUSIBLE) * (1 + (labels == labels[:, :1])), axis=1)
    nearness = nearness[:, signatures.classes]
    return labels[:, 0].copy(), np.argsort(-nearness, axis=1, kind="stable").copy(), (nearness > 0).sum(axis=1)


class TreeDiagnoser(Diagnoser, frozen=True, kw_only=True):
    """A subclass supplies the trees and the wording of their conditions, and this class gives the answers."""

    can_be_overruled: ClassVar[bool]

    signatures: Signatures
    leaf_labels: Ints  # (leaves, a few), the most probable first
    leaf_probabilities: Floats

    def leaves(self, baseline: Baseline, deviations: Floats, levels: Ints) -> Ints:
        """Return each row's leaf, (rows,)."""
        raise NotImplementedError

    def bounds(self, leaf: int) -> Bounds:
        """Return the range of each feature that leads to a leaf."""
        raise NotImplementedError

    def condition(self, evidence: Evidence, feature: int, low: float, high: float) -> str:
        """Put `low` < feature ≤ `high` into words, with the user's variable names."""
        raise NotImplementedError

    def check(self, baseline: Baseline) -> None:
        require(
            self.leaf_labels.ndim == 2 and self.leaf_labels.size and is_valid_temperature(self.temperature), "leaves"
        )
        require_indices(self.leaf_labels, *self.leaf_labels.shape, below=len(self.labels))
        require_floats(self.leaf_probabilities, *self.leaf_labels.shape, positive=True)
        require(all(map(faults_of, self.labels)) and self.leaf_probabilities.max() <= 1.001, "labels")
        self.signatures.check(baseline, len(self.labels))

    @cached_property
    def _leaf_checks(self) -> tuple[Ints, Ints, Ints]:
        return leaf_checks(self.leaf_labels, self.leaf_probabilities, self.signatures, len(self.labels))

    @cached_property
    def _answers(self) -> dict[int, Diagnosis]:
        """Each leaf's diagnosis is built on first use and kept here."""
        return {UNKNOWN: unknown_fault(self.name)}

    def _outcomes(self, evidence: Evidence) -> tuple[Ints, Floats, Ints]:
        """Return the signalled rows' leaves, deviations and levels. A negative leaf says why there is none."""
        deviations = bounded(evidence.deviations.compress(evidence.signalled, axis=0), evidence.baseline.free)
        levels = evidence.levels.compress(evidence.signalled, axis=0)
        leaves = self.leaves(evidence.baseline, deviations, levels)
        checked = self.signatures.check_leaves(deviations, levels, leaves, *self._leaf_checks)
        leaves = checked if self.can_be_overruled else np.where(checked == UNKNOWN, UNKNOWN, leaves)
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
        """Diagnose rows by the signatures alone.

        This serves rows whose leaf was overruled, and rows with gaps, where guessing a split's value would feign
        certainty.
        """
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
