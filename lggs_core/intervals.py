"""Confidence intervals whose unit is the person: one person's scans and lesions are not independent."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

FEWEST_PEOPLE = 3
"""Fewer get no interval."""


class Estimate(NamedTuple):
    mean: float
    low: float | None
    high: float | None
    n_people: int


def mean_over_people(values: Sequence[float], people: Sequence[str]) -> Estimate:
    """The mean of each person's mean, and its 95% interval. For a paired one, give the cases' differences.

    The interval is Student's. A percentile bootstrap is far too narrow for the few people of most studies.
    """
    _, person = np.unique(people, return_inverse=True)
    means = np.bincount(person, values) / np.bincount(person)
    mean, n = float(means.mean()), len(means)
    if n < FEWEST_PEOPLE:
        return Estimate(mean, None, None, n)
    margin = float(stats.t.ppf(0.975, n - 1) * means.std(ddof=1) / n**0.5)
    return Estimate(mean, mean - margin, mean + margin, n)
