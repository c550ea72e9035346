"""Copies and outliers among texts, by their words."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from noisy_data.checks.neighbours import Pairs, equal_pairs
from noisy_data.checks.outliers import Mask, robust_scores
from noisy_data.checks.samples import Samples

END = 24  # characters at the start or the end, one of which a lightly edited copy still has
SHARED = 0.9  # of two texts' pairs of words
FAR = 10.0  # robust deviations of the length's logarithm


def scan_texts(samples: Samples) -> tuple[Pairs, Pairs, dict[str, Mask]]:
    """Return the equal pairs, the near ones, and the reasons to call a text an outlier."""
    texts = [" ".join(text.casefold().split()) for text in samples.inputs(np.arange(len(samples)))]
    equal = equal_pairs(np.array([hash(text) for text in texts], np.int64))
    distinct = np.delete(np.arange(len(texts)), equal[:, 1]).tolist()
    near = {*_alike(texts, distinct), *_alike([text[::-1] for text in texts], distinct)}
    lengths = robust_scores(np.log1p([len(text) for text in texts]), 0.2)
    reasons = {
        "is far shorter than the other texts": lengths < -FAR,
        "is far longer than the other texts": lengths > FAR,
    }
    return equal, np.array(sorted(near), np.int64).reshape(-1, 2), reasons


def _alike(texts: Sequence[str], rows: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Compare each text with the next in sorted order: the sorted neighbourhood method."""
    for one, other in pairwise(sorted(rows, key=texts.__getitem__)):
        if texts[one][:END] == texts[other][:END]:
            ours, theirs = (set(pairwise(texts[row].split())) for row in (one, other))
            if len(ours & theirs) > SHARED * len(ours | theirs):
                yield one, other
