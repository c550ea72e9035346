"""Whether a run can have the privacy that it asks for, and how its budget is divided."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from fed_protocol import messages as m
from fed_protocol.opening import opening_plan, share_of
from fed_protocol.operations import Operation
from fed_protocol.score_operations import NoisedScore
from fed_protocol.settings import Settings
from fed_protocol.terms import Plan
from fedsift_base.events import log
from fedsift_base.registry import look_up
from noisy_learning.methods.base import Method
from noisy_learning.privacy import dp_sgd
from noisy_learning.privacy.accounting import calibrated
from noisy_learning.training.network import Network
from strategies import PRIVATE_STRATEGIES, STRATEGIES
from strategies.engine.base import RoundStrategy

SCORE_SHARE = 0.1  # of the budget, if there is no test shard


def idle_settings(settings: Settings) -> Iterator[str]:
    """A user who sets one of these expects a protection that the run would not have."""
    usual = Settings()
    if settings.delta != usual.delta and not settings.epsilon:
        yield "--delta does nothing by itself. Add --epsilon."
    if settings.min_group != usual.min_group and not settings.secure_aggregation:
        yield "--min-group does nothing by itself. Add --secure-aggregation."


def masking_refusals(strategy: RoundStrategy, method: Method, clients: int) -> Iterator[str]:
    """`clients` take part in each round."""
    settings = strategy.settings
    if not settings.secure_aggregation:
        return
    if single := [each.name for each in strategy.operations if not each.summed]:
        yield (
            f"{settings.strategy} needs each client's own reply to {single[0]}, which "
            f"--secure-aggregation hides. Use a strategy whose operations are all `summed`: "
            f"{_strategies_whose(lambda operation: operation.summed, STRATEGIES)}."
        )
    hooks = ("select", "weigh") if method.advises_from_sums else ("select", "weigh", "advise")
    if any(map(method.overrides, hooks)):
        yield (
            f"{settings.method} needs each client's own summary, which --secure-aggregation hides. "
            "Use sift, or a method that is only a loss."
        )
    if clients < settings.min_group:
        yield (
            f"A secure sum takes at least {settings.min_group} clients (--min-group), but a round "
            f"has only {clients}."
        )
    elif (width := strategy.most_at_once()) and width < settings.min_group and not single:
        yield (
            f"A step of {settings.strategy} sums {width} clients, and a secure sum takes at least "
            f"{settings.min_group}. Pass --window {settings.min_group}."
        )


def noising_refusals(strategy: RoundStrategy, method: Method, network: Network) -> Iterator[str]:
    settings = strategy.settings
    if not settings.epsilon:
        return
    if exact := [each.name for each in strategy.operations if not each.is_private]:
        yield (
            f"{settings.strategy} asks for {exact[0]}, whose replies have no noise, so it cannot "
            f"run with --epsilon. Use one of these: "
            f"{_strategies_whose(lambda each: each.is_private, STRATEGIES | PRIVATE_STRATEGIES)}."
        )
    elif strategy.uses_optimizer and (reason := dp_sgd.refusal(method, network)):
        yield reason


def planned(strategy: RoundStrategy, clients: Sequence[m.Client], *, has_test: bool) -> Plan:
    """Every release of the run. Training gets all that the opening and the scores leave."""
    job, budget = strategy.job, (strategy.settings.epsilon, strategy.settings.delta)
    fixed = opening_plan(*budget, job.task)
    if not has_test:
        fixed[NoisedScore.name] = share_of(*budget, SCORE_SHARE, job.horizon)
    sizes = [client.size for client in clients]
    if budget[1] * sum(sizes) >= 1:
        log.warning("--delta should be well under 1 / %d, the number of samples.", sum(sizes))
    return fixed | calibrated(strategy.planned_releases(sizes), *budget, list(fixed.values()))


def describe_privacy(settings: Settings) -> None:
    if settings.secure_aggregation:
        log.info("Secure aggregation: only sums of at least %d clients.", settings.min_group)
    if settings.epsilon:
        log.info(
            "Differential privacy: epsilon %g, delta %g. %s",
            *(settings.epsilon, settings.delta),
            "The clients share the noise where replies are summed."
            if settings.secure_aggregation
            else "Each client adds all of the noise; with --secure-aggregation they can share it.",
        )


def _strategies_whose(holds: Callable[[Operation], bool], registry: Mapping[str, str]) -> str:
    operations = {name: look_up("strategy", name, registry).operations for name in registry}
    return ", ".join(name for name, own in operations.items() if all(map(holds, own)))
