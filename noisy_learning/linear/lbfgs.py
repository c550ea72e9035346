"""L-BFGS for logistic regression, with one evaluation a step and a Kronecker preconditioner.

A point is a head on centred inputs: (inputs + 1) x classes, with the biases in the last row.
"""

import numpy as np

from noisy_learning.arrays import Arrays
from noisy_learning.linear.features import Floats

MEMORY = 20
LOSS_ROUNDING = 1e-7  # for each sample: clients compute in float32
TOLERANCE = 1e-11  # of the loss that a further step promises to save, for each sample
LEAST_CURVATURE = 1e-6
LEAST_BIAS_CURVATURE = 1e-2
HESSIAN_SIDE = 300
LONGEST_STEP = 3.0, 0.5  # in any class's logits, as a root mean square: usually, and if unchecked


def begin(point: Floats) -> Arrays:
    """`point` is the best head so far, and `trial` the one to evaluate next."""
    point = point.astype(np.float32)
    nothing = np.zeros((0, *point.shape), np.float32)
    return {
        "point": point,
        "trial": point,
        "steps": nothing,
        "changes": nothing,
        "length": np.array(1.0),
        "converged": np.array(False),
    }


def step(search: Arrays, sums: Arrays, ridge: Arrays, penalty: float, comparable: bool) -> Arrays:
    """Take in the summed loss, gradient and class curvature at `trial`, and choose the next.

    `comparable` says that the sums cover the same samples as those at `point` did.
    """
    search, trial, count = dict(search), search["trial"].astype(float), sums["counts"].sum()
    is_checked = comparable or ("loss" not in search and count == ridge["label_counts"].sum())
    loss = sums["loss"] + penalty / 2 * np.square(trial[:-1]).sum()
    gradient = sums["gradient"].astype(float)
    gradient[:-1] += penalty * trial[:-1]
    if comparable:
        moved, change = trial - search["point"], gradient - search["gradient"]
        if np.vdot(moved, change) > 0:  # a step that went too far teaches as much as any
            for name, newest in (("steps", moved), ("changes", change)):
                search[name] = np.concatenate([search[name], [newest]], dtype=np.float32)[-MEMORY:]
    if not comparable or loss <= search["loss"] + LOSS_ROUNDING * count:
        search |= {"point": search["trial"], "loss": np.array(loss), "gradient": gradient}
        search["curvature"] = sums["curvature"].astype(float)
        search["length"] = np.array(min(1.0, 4 * search["length"]))
    else:
        search["length"] = np.array(search["length"] / 2)
    # While the group keeps changing, no rise in the loss can show that a step went too far.
    return _with_next_trial(search, ridge, penalty, LONGEST_STEP[0 if is_checked else 1])


def main_directions(ridge: Arrays) -> Floats:
    """The inputs' widest directions. They part the classes, so the Hessian is least even there."""
    count = HESSIAN_SIDE // len(ridge["label_counts"])
    return ridge["basis"][:, max(len(ridge["basis"]) - count, 0) :].copy()


def with_hessian(search: Arrays, hessian: Floats, ridge: Arrays, penalty: float) -> Arrays:
    """Precondition with the loss's own Hessian along `main_directions`, from now on."""
    classes = search["point"].shape[1]
    damping = np.full((classes, len(hessian) // classes), penalty)
    damping[:, -1] = LEAST_BIAS_CURVATURE
    values, vectors = np.linalg.eigh(hessian + np.diag(damping.ravel()))
    inverse = vectors / np.maximum(values, damping.min()) @ vectors.T
    return _with_next_trial(search | {"inverse": inverse}, ridge, penalty, LONGEST_STEP[0])


def _with_next_trial(search: Arrays, ridge: Arrays, penalty: float, longest: float) -> Arrays:
    direction, count = _direction(search, ridge, penalty), ridge["label_counts"].sum()
    length = search["length"] * longest / max(_logit_change(direction, ridge), longest)
    search["trial"] = (search["point"] - length * direction).astype(np.float32)
    search["converged"] = np.array(np.vdot(direction, search["gradient"]) < TOLERANCE * count)
    return search


def _logit_change(direction: Floats, ridge: Arrays) -> float:
    variances = ridge["spectrum"] @ np.square(ridge["basis"].T @ direction[:-1])
    return float(np.sqrt((variances / ridge["label_counts"].sum() + direction[-1] ** 2).max()))


def _direction(search: Arrays, ridge: Arrays, penalty: float) -> Floats:
    """The two-loop recursion, around the Hessian that equally uncertain samples would give."""
    total, basis = ridge["label_counts"].sum(), ridge["basis"].astype(float)
    class_spectrum, class_basis = np.linalg.eigh(search["curvature"] / total)
    class_spectrum = np.maximum(class_spectrum, LEAST_CURVATURE)
    weight_curvature = np.outer(ridge["spectrum"], class_spectrum) + penalty
    curvature = np.vstack([weight_curvature, total * class_spectrum + LEAST_BIAS_CURVATURE])

    def preconditioned(gradient: Floats) -> Floats:
        rotated = np.vstack([basis.T @ gradient[:-1], gradient[-1]])
        solved = rotated @ class_basis / curvature @ class_basis.T
        if "inverse" in search:
            main = slice(-len(search["inverse"]) // len(class_basis), None)
            solved[main] = (
                (search["inverse"] @ rotated[main].T.ravel()).reshape(len(class_basis), -1).T
            )
        return np.vstack([basis @ solved[:-1], solved[-1]])

    pairs = list(zip(search["steps"].astype(float), search["changes"].astype(float), strict=True))
    direction, shares = search["gradient"], []
    for moved, change in reversed(pairs):
        shares.append(np.vdot(moved, direction) / np.vdot(moved, change))
        direction = direction - shares[-1] * change
    direction = preconditioned(direction)
    if pairs:
        moved, change = pairs[-1]
        direction *= np.vdot(moved, change) / np.vdot(change, preconditioned(change))
    for (moved, change), share in zip(pairs, reversed(shares), strict=True):
        direction += (share - np.vdot(change, direction) / np.vdot(moved, change)) * moved
    return direction
