"""Chooses the confidence from which the router skips triage, by cross-validation on its examples."""

from math import ceil, inf

import numpy as np
from numpy.typing import NDArray

from bot.routing.example_index import NEAR_DUPLICATE_SIMILARITY, ExampleIndex, Indexes

TARGET_PRECISION = 0.98
ERROR_WEIGHT = 1.5  # Real traffic is harder than the examples, so each validation error counts this much.
MAX_LABEL_NOISE = 0.1  # The largest share of triage's labels that is attributed to its own errors.

# Validation says little about subjects that no example covers. Their messages score low, so the threshold is at
# least this quantile of the examples' confidences.
FLOOR_QUANTILE = 0.16
MAX_FLOOR = 0.65
# The fewer examples a team has, the more of its subjects are uncovered. Interpolated by the median team's count.
MIN_FLOORS_BY_EXAMPLE_COUNT = {25: 0.62, 60: 0.47, 200: 0.42}

MAX_VALIDATION_EXAMPLES = 4_000
VALIDATION_BATCH_SIZE = 100


def compute_threshold(index: ExampleIndex) -> float:
    """Return the lowest confidence that keeps TARGET_PRECISION when each example is scored as a new message."""
    if len(index.teams) < 2:  # No example shows what the other teams' messages look like.
        return inf
    rows = np.random.default_rng(0).permutation(len(index.examples))[:MAX_VALIDATION_EXAMPLES]
    batches = np.array_split(rows, ceil(len(rows) / VALIDATION_BATCH_SIZE))
    confidence, is_wrong, weight = np.concatenate([_validate_batch(index, batch) for batch in batches], axis=1)
    is_in_scope = index.labels[rows] < len(index.teams)
    if not is_in_scope.any():
        return inf

    # Triage's error rate on the clearest messages estimates the share of its labels that is wrong at any confidence.
    is_learned = index.sources[rows] > 0
    is_clear = is_learned & (confidence >= np.median(confidence[is_in_scope]))
    label_noise = min(is_wrong[is_clear].sum() / (is_clear.sum() + 1), MAX_LABEL_NOISE)

    order = np.argsort(-confidence)
    routed_counts = weight[order].cumsum()
    error_counts = (weight * (is_wrong - label_noise * is_learned))[order].cumsum().clip(0)
    # At least one error is assumed, so that a short sequence of correct predictions does not pass.
    is_precise = (ERROR_WEIGHT * error_counts).clip(1) / (routed_counts + 1) <= 1 - TARGET_PRECISION
    if not is_precise.any():
        return inf
    floor = np.quantile(confidence[is_in_scope], FLOOR_QUANTILE).clip(_compute_min_floor(index), MAX_FLOOR)
    return float(max(confidence[order][is_precise].min(), floor))


def _compute_min_floor(index: ExampleIndex) -> float:
    example_count = np.median(np.bincount(index.labels)[: len(index.teams)])
    counts, floors = zip(*MIN_FLOORS_BY_EXAMPLE_COUNT.items(), strict=True)
    return float(np.interp(example_count, counts, floors))


def _validate_batch(index: ExampleIndex, rows: Indexes) -> NDArray[np.float64]:
    """For each example: the confidence, whether the team is wrong, and a weight. Near duplicates share one weight."""
    similarities = index.compare_vectors(index.vectors[rows])
    is_near_duplicate = similarities > NEAR_DUPLICATE_SIMILARITY
    teams, confidence = index.score_teams(np.where(is_near_duplicate, 0, similarities))
    return np.array([confidence, teams != index.labels[rows], 1 / is_near_duplicate.sum(axis=1)])
