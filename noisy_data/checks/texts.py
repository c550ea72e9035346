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
    texts = [_plain(text) for text in samples.inputs(np.arange(len(samples)))]
    equal = equal_pairs(np.array([hash(text) for text in texts], np.int64))
    distinct = np.delete(np.arange(len(texts)), equal[:, 1]).tolist()
    endings = [text[: -4 * END : -1] for text in texts]
    near = {*_alike(texts, distinct, texts), *_alike(texts, distinct, endings)}
    lengths = robust_scores(np.log1p([len(text) for text in texts]), 0.2)
    reasons = {
        "is far shorter than the other texts": lengths < -FAR,
        "is far longer than the other texts": lengths > FAR,
    }
    return equal, np.array(sorted(near), np.int64).reshape(-1, 2), reasons


def _plain(text: str) -> str:
    """Without case and extra spaces. Splitting is slow, and most texts need none."""
    is_plain = text.isascii() and not ("  " in text or "\n" in text or "\t" in text)
    return (text if is_plain else " ".join(text.split())).casefold()


def _alike(
    texts: Sequence[str], rows: Sequence[int], keys: Sequence[str]
) -> Iterator[tuple[int, int]]:
    """Compare each text with the next in the order of the keys: the sorted neighbourhood method."""
    for one, other in pairwise(sorted(rows, key=keys.__getitem__)):
        if keys[other].startswith(keys[one][:END]) and _share_most_words(texts[one], texts[other]):
            yield one, other


def _share_most_words(one: str, other: str) -> bool:
    third = len(one) // 3
    if one[third : third + END] not in other and one[2 * third : 2 * third + END] not in other:
        return False  # a quick way out for texts that only start alike
    ours, theirs = set(pairwise(one.split())), set(pairwise(other.split()))
    return len(ours & theirs) > SHARED * len(ours | theirs)
