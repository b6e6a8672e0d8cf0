"""How far a total that was estimated from a sample may lie from the truth."""

from statistics import NormalDist

import numpy as np

from pg_bayes.engine.factors import Values

RISK = 0.02  # that any value of an answer is further off than the answer's stated error
FLOOR = 0.01  # of a column's largest value: a smaller value's error is relative to this


def half_widths(variances: Values, reach: Values, z: float) -> Values:
    """Half of a score interval, like Wilson's, for the worst rows that the sample can have missed.

    If the truth lies `d` away, that much was missed, in rows that each add at most `reach`. The
    variance is then up to `d * reach` more than the sample shows, and `d` is `z` of its roots.

    With no sampled row in sight, and each standing for ten more, some fifty may have been missed:

    >>> half_widths(np.zeros(1), np.full(1, 10.0), 2.33).round()
    array([54.])
    """
    unseen = z * z * reach / 2
    widths: Values = unseen + np.sqrt(z * z * variances + unseen * unseen)
    return widths


def critical_value(errors: Values, sizes: Values, columns: int) -> float:
    """The standard errors to allow, so that an answer's values together run the `RISK`.

    This is the union bound. A value whose relative error is a share `t` of the worst one's passes
    the worst one's limit at most `t**5` as often, since a normal tail falls faster than that.
    """
    relative = errors / np.maximum(sizes, max(FLOOR * sizes.max(initial=0), 1e-300))
    worst = relative.max(initial=0)
    count = float(((relative / worst) ** 5).sum()) if 0 < worst < np.inf else 1.0
    return -NormalDist().inv_cdf(RISK / (2 * count * columns))
