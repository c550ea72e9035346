"""The server's half: a state machine over sums, whose whole state is named arrays.

    moments, gram          the ridge head, at any penalty
    penalty, calibration   its penalty and temperature, by leave-one-out (again, to try splines)
    noise, calibration, noise   the noise model, before and after unmixing the scores
    gradient, gradient...  logistic regression, on the labels or on the noise model's posteriors

On the labels as given, the head must reach the exact optimum. One more `gram` exchange among the
gradients then fetches part of the Hessian.

The arrays under `judge.` are ridge and the pooled noise model: all that an audit needs.
"""

from collections.abc import Callable, Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from noisy_learning.arrays import Arrays, under_prefix, with_prefix
from noisy_learning.linear import lbfgs, noise, ridge
from noisy_learning.linear.client import DECOMPOSITION
from noisy_learning.linear.features import Floats, spline_knots, symmetric
from noisy_learning.linear.unseen_logits import removal_request

STAGES = ("moments", "gram", "penalty", "calibration", "noise", "gradient")
EXCHANGES = 20
TEMPERATURES = 2.0 ** np.linspace(-1, 6, 15)  # over the typical norm of the scores
NEARBY_TEMPERATURES = 2.0 ** np.linspace(-1, 1, 5)
USUAL_TEMPERATURE = 4.0
# Below this temperature the classes overlap so much that overlap passes for noise, and training
# keeps a part of each given label.
DISTINCT_CLASSES = 5.0
HESSIAN_AFTER = 3  # steps
SPLINE_GAIN = 0.02, 3.0  # the least fall in log loss that is worth a basis: a share, and nats
LOST_SHARE = 0.02  # of all samples, in classes that absent clients hold most of
UNHELD_BIAS = -30.0

INPUTS = ("knots", "knot_columns", "centre", "label_counts")
SCORING = ("weights", "choice", "unmixing", "offsets", "log_shares")
REQUESTED = {
    "moments": (),
    "gram": (),
    "penalty": (),
    "calibration": (*SCORING, "temperatures"),
    "noise": (*SCORING, "temperatures", "masses", "pooled_mix"),
    "gradient": (),
}


def start(
    clients: int,
    width: int,
    classes: int,
    *,
    sift: bool = True,
    penalty: float | None = None,
    numeric_columns: Sequence[int] = (),
    exchanges: int = EXCHANGES,
) -> Arrays:
    """The state before the first exchange.

    Args:
        clients: how many there are. They are numbered from 0.
        width: features for each sample.
        classes: how many there are, held or not.
        sift: train on the noise model's posteriors, and not on the labels as given.
        penalty: 1 / C of scikit-learn's `LogisticRegression`. By default it follows from ridge's.
        numeric_columns: standardised features that get splines, if those validate better.
        exchanges: the most that are made.
    """
    knots = spline_knots(width, numeric_columns)
    inputs = width + len(knots["knots"])
    blank: Arrays = {"centre": np.zeros(inputs, np.float32), "label_counts": np.zeros(classes)}
    return {
        **knots,
        **with_prefix("judge", knots | blank),
        **with_prefix("search", lbfgs.begin(np.zeros((inputs + 1, classes)))),
        **{name: np.zeros(clients, bool) for name in ("fitted", "cached", "evaluated")},
        "width": np.array(width),
        "sift": np.array(sift),
        "given_penalty": np.array(penalty or 0.0),
        "exchanges_left": np.array(exchanges),
        "is_unmixed": np.array(False),
        "stage": _stage("moments"),
    }


def operation(state: Arrays) -> str:
    """The name, in `OPERATIONS`, of what the next exchange asks for."""
    return STAGES[int(state["stage"])]


def request(state: Arrays, client: int) -> Arrays | None:
    """What to send to one client, or None if it has no part in this exchange.

    A client that answered the last exchange is spared what it has cached.
    """
    name, known = operation(state), judge(state)
    if name == "gram" and not state["fitted"][client]:
        return None
    names = [*INPUTS, *REQUESTED[name]]
    arrays = {"fitted": np.array(state["fitted"][client])}
    lacks_cache = not state["cached"][client]
    if name == "gram" and "search.loss" in state:
        arrays |= {"point": state["search.point"], "directions": lbfgs.main_directions(known)}
    if name == "gradient":
        arrays |= {"trial": state["search.trial"], "sift": state["sift"]}
        if state["sift"] and (lacks_cache or "search.loss" not in state):
            names += [*SCORING, "temperature", "mass", "pooled_mix"]
            trust = min(_sharpness(known) / DISTINCT_CLASSES, 1) if noise.can_tell(known) else 0
            arrays["trust"] = np.array(trust, np.float32)
    if name == "penalty" or ("weights" in names and lacks_cache):
        names += DECOMPOSITION
    return {each: known[each] for each in names} | arrays


def with_clients(state: Arrays, clients: int) -> Arrays:
    """The state with room for clients that have joined since `start`."""
    joined = np.zeros(clients - len(state["fitted"]), bool)
    return state | {name: np.r_[state[name], joined] for name in ("fitted", "cached", "evaluated")}


def without_caches(state: Arrays) -> Arrays:
    """The state from which to go on if clients may have lost their caches, as after a resume."""
    return state | {"cached": np.zeros_like(state["cached"])}


def advance(state: Arrays, sums: Arrays, answered: Collection[int]) -> Arrays:
    """The state after an exchange. `sums` adds up the replies of the clients that `answered`.

    If nobody did, the exchange is asked for again; but the Gram matrix is done without.
    """
    name, group = operation(state), np.isin(np.arange(len(state["cached"])), list(answered))
    state = state | {"exchanges_left": np.array(state["exchanges_left"] - 1), "cached": group}
    if not group.any() and name != "gram":
        return state
    return state | STEPS[name](state, sums, group)


def done(state: Arrays) -> bool:
    return bool(state["exchanges_left"] <= 0 or state["search.converged"])


def head(state: Arrays) -> tuple[Floats, Floats]:
    """The best weight (classes x inputs) and bias so far, for the inputs of `with_splines`.

    The weights of splines that were not chosen are zero.
    """
    point, centre = state["search.point"].astype(float), state["judge.centre"]
    weight = np.zeros((point.shape[1], state["width"] + len(state["knots"])), np.float32)
    weight[:, : len(centre)] = point[:-1].T
    return weight, (point[-1] - centre @ point[:-1]).astype(np.float32)


def judge(state: Arrays) -> Arrays:
    """The arrays that `audit` takes. They are complete once the Gram exchange is over."""
    return under_prefix("judge", state)


def removal(state: Arrays) -> Arrays:
    """The request that `unseen_logits` takes. It is empty until logistic regression has begun."""
    if "search.curvature" not in state:
        return {}
    penalty = logistic_penalty(state) * _sigmoid_factor(state)
    return removal_request(judge(state), state["search.point"], state["search.curvature"], penalty)


def noise_counts(known: Arrays) -> Floats:
    """All clients' samples as classes x labels, by the noise model in the arrays of `judge`."""
    return np.asarray(known["pooled_mix"].T * known["label_counts"])


def logistic_penalty(state: Arrays) -> float:
    """1 / C, unless it was given: ridge's penalty over the factor that makes its scores logits.

    With many classes, less than that validates better.
    """
    many = max(1.0, np.sqrt((state["judge.label_counts"] > 0.5).sum() / 4))
    chosen = state["judge.penalties"][state["judge.choice"]] / state["scale"] / many
    return float(state["given_penalty"] or chosen / _sigmoid_factor(state))


def _after_moments(state: Arrays, sums: Arrays, group: NDArray[np.bool_]) -> Arrays:
    centre = sums["class_sums"].sum(0) / sums["counts"].sum()
    return with_prefix("moments", sums) | {
        "judge.centre": centre.astype(np.float32),
        "judge.label_counts": sums["counts"],
        "most_counts": sums["counts"],
        "fitted": group,
        "stage": _stage("gram"),
    }


def _after_gram(state: Arrays, sums: Arrays, group: NDArray[np.bool_]) -> Arrays:
    if "search.loss" in state:
        return _after_hessian(state, sums, group)
    scatter = ridge.pooled_scatter(under_prefix("moments", state), sums.get("gram"))
    kept = {"scatter": scatter} if len(state["knots"]) else {}
    wants_hessian = not state["sift"] and group.all()
    return kept | _try_ridge(state, scatter, splines=0) | {"wants_hessian": np.array(wants_hessian)}


def _after_hessian(state: Arrays, sums: Arrays, group: NDArray[np.bool_]) -> Arrays:
    search = under_prefix("search", state)
    if group.all():
        penalty = logistic_penalty(state) * _sigmoid_factor(state)
        search = lbfgs.with_hessian(search, symmetric(sums["gram"]), judge(state), penalty)
    return with_prefix("search", search) | {"stage": _stage("gradient")}


def _try_ridge(state: Arrays, scatter: Floats, splines: int) -> Arrays:
    known = ridge.decompose(under_prefix("moments", state), scatter, int(state["width"]) + splines)
    known |= {name: state[name][:splines] for name in ("knots", "knot_columns")}
    known["pooled_mix"] = noise.uniform_noise(known["label_counts"])
    return _with_penalty(known, ridge.USUAL_PENALTY) | {"stage": _stage("penalty")}


def _after_penalty(state: Arrays, sums: Arrays, group: NDArray[np.bool_]) -> Arrays:
    choice = int(sums["errors"].argmin())
    return _with_penalty(judge(state), choice) | {"stage": _stage("calibration")}


def _with_penalty(known: Arrays, choice: int) -> Arrays:
    known = known | ridge.at_penalty(known, choice)
    counts = known["label_counts"]
    known |= ridge.discriminant(known, np.eye(len(counts)), counts)
    known["temperatures"] = TEMPERATURES / _score_norm(known)
    known["temperature"] = np.array(USUAL_TEMPERATURE / _score_norm(known))
    known["mass"] = np.exp(known["log_shares"])
    return with_prefix("judge", known) | _ridge_as_head(known)


def _after_calibration(state: Arrays, sums: Arrays, group: NDArray[np.bool_]) -> Arrays:
    known = judge(state)
    masses = np.maximum(sums["masses"] + _absent_counts(state, sums), noise.LEAST_PROBABILITY)
    known["masses"] = masses / masses.sum(1, keepdims=True)
    if state["is_unmixed"]:
        return {"judge.masses": known["masses"], "stage": _stage("noise")}
    known |= _at_best_temperature(known, sums["losses"])
    known["loss"] = np.array(_lowest(sums["losses"])[1] / sums["counts"].sum())
    # Wrong labels make the head look less sure than it is, so the noise model looks upwards.
    first = np.clip(sums["losses"].argmin() - 1, 0, len(TEMPERATURES) - 9)
    known |= {name: known[name][first : first + 9 : 2] for name in ("temperatures", "masses")}
    changes: Arrays = {}
    if len(known["knots"]) < len(state["knots"]):
        plain = with_prefix("plain", known)
        return plain | _try_ridge(state, state["scatter"], splines=len(state["knots"]))
    if len(state["knots"]):
        share, nats = SPLINE_GAIN
        worthwhile = max(share * state["plain.loss"], nats / sums["counts"].sum())
        if state["plain.loss"] - known["loss"] < worthwhile:
            known, changes["cached"] = under_prefix("plain", state), np.zeros_like(group)
    changes |= with_prefix("judge", known) | _ridge_as_head(known)
    return changes | {"stage": _stage("noise")}


def _after_noise(state: Arrays, sums: Arrays, group: NDArray[np.bool_]) -> Arrays:
    known = judge(state)
    known |= _at_best_temperature(known, sums["losses"])
    joint = _interpolate(sums["joints"].astype(float), _lowest(sums["losses"])[0])
    joint = np.maximum(joint, 0) + np.diag(_absent_counts(state, sums))
    known["pooled_mix"] = noise.pooled_mix(joint, known["label_counts"])
    if state["is_unmixed"]:
        changes = {"stage": _stage("gradient")}
    else:
        sharpness = _sharpness(known)
        known |= ridge.discriminant(
            known, *noise.unmixed(known["pooled_mix"], known["label_counts"])
        )
        known["temperature"] = np.array(sharpness / _score_norm(known))
        known["temperatures"] = known["temperature"] * NEARBY_TEMPERATURES
        changes = {"is_unmixed": np.array(True), "stage": _stage("calibration")}
    return changes | with_prefix("judge", known) | (_ridge_as_head(known) if state["sift"] else {})


def _after_gradient(state: Arrays, sums: Arrays, group: NDArray[np.bool_]) -> Arrays:
    search, counts, most = under_prefix("search", state), sums["counts"], state["most_counts"]
    changes = {"most_counts": np.maximum(most, counts)}
    is_new = (counts > 0.5) & (most < 0.5)
    if is_new.any():  # a late client's class, whose bias is too low for any gradient to lift
        point = search["point"].copy()
        point[-1, is_new] = 0
        return (
            changes
            | with_prefix("search", lbfgs.begin(point))
            | {"evaluated": np.zeros_like(group)}
        )
    if most[counts < most / 2].sum() > LOST_SHARE * most.sum():
        # A step without a class's main holders would unlearn the class, so wait for them.
        return changes
    penalty = logistic_penalty(state) * _sigmoid_factor(state)
    comparable = np.array_equal(group, state["evaluated"])
    search = lbfgs.step(search, sums, judge(state), penalty, comparable)
    search["converged"] = np.array(search["converged"] and group.all())
    if state["wants_hessian"] and len(search["steps"]) >= HESSIAN_AFTER:
        changes |= {"wants_hessian": np.array(False), "stage": _stage("gram")}
    return changes | with_prefix("search", search) | {"evaluated": group}


STEPS: dict[str, Callable[[Arrays, Arrays, NDArray[np.bool_]], Arrays]] = {
    "moments": _after_moments,
    "gram": _after_gram,
    "penalty": _after_penalty,
    "calibration": _after_calibration,
    "noise": _after_noise,
    "gradient": _after_gradient,
}


def _stage(name: str) -> NDArray[np.int64]:
    return np.array(STAGES.index(name))


def _sigmoid_factor(state: Arrays) -> int:
    """scikit-learn penalises one vector for two classes, where a softmax has two halves of it."""
    return 2 if (state["most_counts"] > 0.5).sum() == 2 else 1


def _absent_counts(state: Arrays, sums: Arrays) -> Floats:
    """Absent clients' labels stand in for their predictions, lest their classes seem rare."""
    return np.asarray(np.maximum(state["judge.label_counts"] - sums["counts"], 0))


def _score_norm(known: Arrays) -> float:
    return ridge.score_norm(known, _class_weights(known))


def _class_weights(known: Arrays) -> Floats:
    """Less their mean over the classes that are held, which a softmax ignores."""
    weights, held = known["weights"] @ known["unmixing"], known["label_counts"] > 0.5
    return np.asarray(held * (weights - weights[:, held].mean(1, keepdims=True)))


def _sharpness(known: Arrays) -> float:
    """The typical norm of the logits."""
    return float(known["temperature"] * _score_norm(known))


def _ridge_as_head(known: Arrays) -> Arrays:
    """Calibrated ridge is the head until logistic regression, which starts from it, takes over."""
    held = known["label_counts"] > 0.5
    biases = known["log_shares"] + known["temperature"] * known["offsets"]
    biases = np.where(held, biases - biases[held].mean(), UNHELD_BIAS)
    point = np.vstack([known["temperature"] * _class_weights(known), biases])
    scale = _sharpness(known) / ridge.score_norm(known, known["weights"])
    return with_prefix("search", lbfgs.begin(point)) | {"scale": np.array(scale)}


def _at_best_temperature(known: Arrays, losses: Floats) -> Arrays:
    position, _ = _lowest(losses)
    return {
        "temperature": np.array(np.exp(_interpolate(np.log(known["temperatures"]), position))),
        "mass": _interpolate(known["masses"], position),
    }


def _lowest(losses: Floats) -> tuple[float, float]:
    """The fractional index and the value of the minimum, by a parabola through three points."""
    best = int(losses.argmin())
    if best in (0, len(losses) - 1):
        return best, float(losses[best])
    before, lowest, after = losses[best - 1 : best + 2]
    shift = (before - after) / (2 * (before - 2 * lowest + after))
    return best + shift, lowest - (before - after) * shift / 4


def _interpolate(values: Floats, position: float) -> Floats:
    lower = min(int(position), len(values) - 2)
    return np.asarray(values[lower] + (position - lower) * (values[lower + 1] - values[lower]))
