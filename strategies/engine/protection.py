"""What the server keeps from one exchange to the next for secure aggregation and for a budget."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection

from fed_protocol import messages as m
from fed_protocol.job import Job
from fed_protocol.operations import Operation
from fed_protocol.secure_aggregation.groups import Group
from fed_protocol.secure_aggregation.keys import PeerKey
from fed_protocol.terms import Plan, Terms
from fedsift_base.errors import RunError
from noisy_learning.privacy.accounting import epsilon_of


class BudgetSpentError(RunError):
    pass


class Protection:
    """It lasts for one launch. What must outlast that, the clients remember."""

    def __init__(self, job: Job) -> None:
        self.keys: dict[str, PeerKey] = {}  # by client
        self.released: dict[str, set[Group]] = defaultdict(set)  # by part of the data
        self.numbers = itertools.count(1)
        self.plan: Plan = {}
        self.opening: Collection[str] = ()  # the part of the plan that preceded the run
        self._job = job
        self._taken: dict[str, Counter[str]] = defaultdict(Counter)  # by client and operation

    def note_spent(self, clients: Collection[m.Client]) -> None:
        for client in clients:
            self._taken[client.name] |= Counter(client.facts.spent)

    def terms(self, operation: Operation, clients: Collection[m.Client]) -> Terms:
        """Count the request against the plan, which no client may be asked to exceed."""
        settings, name = self._job.settings, operation.name
        if not settings.epsilon:
            return Terms()
        if not (operation.is_private and name in self.plan):
            raise RunError(
                f"Under --epsilon, {name} must be noised and among the planned releases."
            )
        planned = self.plan[name].steps
        steps = planned // self._job.horizon if operation.only_trains else 1
        self.note_spent(clients)
        if any(self._taken[client.name][name] + steps > planned for client in clients):
            raise BudgetSpentError(f"The run has spent its budget, epsilon {settings.epsilon:g}.")
        for client in clients:
            self._taken[client.name][name] += steps
        return Terms(plan=self.plan, steps=steps)

    def epsilon(self) -> float:
        """An upper bound on what any client has spent, abandoned rounds included."""
        most = Counter(dict.fromkeys(self.opening, 1))
        for taken in self._taken.values():
            most |= taken
        spent = (release._replace(steps=most[name]) for name, release in self.plan.items())
        return epsilon_of(spent, self._job.settings.delta)
