"""A table's means and deviations from noised histograms, whose bins no data has chosen.

The bins are half an octave wide, so they suit any unit, and no bounds need to be given.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from noisy_data.schema.columns import Values

Floats = NDArray[np.float64]

_LOWEST, _HIGHEST = -60, 90  # in half octaves: from a billionth to 35 trillion
_SIZES = 2 ** (np.arange(_LOWEST, _HIGHEST + 1) / 2)
CENTRES = np.concatenate([-_SIZES[::-1], [0], _SIZES])
_ZERO = len(_SIZES)
_EDGES = (CENTRES[1:] + CENTRES[:-1]) / 2
_SPREAD = 0.1  # the deviation of the values in one bin, as a share of its centre
# In deviations of the noise. A false bin far from the others would wreck the mean.
_SURE, _ADJOINING, _AT_ZERO = 5.0, 1.5, 3.0


def histograms(values: Values, numeric: Sequence[bool]) -> Floats:
    """Columns x bins, of L2 sensitivity 1. A column of categories counts its filled cells at 0."""
    counts = np.zeros((len(numeric), len(CENTRES)))
    for place, is_numeric in enumerate(numeric):
        cells = np.asarray(values[:, place])
        filled = cells[~np.isnan(cells)]
        bins = np.searchsorted(_EDGES, filled) if is_numeric else np.full(len(filled), _ZERO)
        counts[place] = np.bincount(bins, minlength=len(CENTRES))
    return np.divide(counts, np.sqrt(len(numeric)), out=counts)


def moments(noised_sum: Floats, deviation: float) -> tuple[Floats, Floats, Floats]:
    """Each column's count of filled cells, mean and standard deviation.

    `deviation` is that of the noise in each entry of the summed `histograms`. All three are 0 for
    a column that the noise hides.
    """
    is_real = np.array([_real_bins(row, deviation) for row in noised_sum])
    counts = np.where(is_real, noised_sum, 0) * np.sqrt(len(noised_sum))
    count = counts.sum(1)
    shares = counts / np.where(count > 0, count, 1)[:, None]
    mean = shares @ CENTRES
    variance = (shares * (CENTRES - mean[:, None]) ** 2).sum(1)
    return count, mean, np.maximum(np.sqrt(variance), _SPREAD * abs(mean))


def _real_bins(row: Floats, deviation: float) -> NDArray[np.bool_]:
    """The runs of likely bins whose sum the noise cannot explain."""
    is_likely = row > _ADJOINING * deviation
    runs = np.cumsum(~is_likely)
    sums, lengths = np.bincount(runs, row * is_likely), np.bincount(runs, is_likely)
    is_real = is_likely & (sums > _SURE * deviation * np.sqrt(lengths))[runs]
    is_real[_ZERO] = row[_ZERO] > _AT_ZERO * deviation
    return np.asarray(is_real)
