"""A client's side of differential privacy: it writes each release down before the reply leaves."""

import math
from functools import partial
from pathlib import Path

from client_app.ledger import Entry, Ledger
from client_app.refusal import RefusalError
from fed_protocol import messages as m
from fed_protocol.opening import SIZE, noised_size, size_release
from fed_protocol.terms import Plan
from noisy_learning.privacy.accounting import Release, epsilon_of, gaussian_multiplier

FIGURES_AN_OPERATION = 20  # in the log; each takes the accountant a while


class Budget:
    def __init__(self, folder: Path, rules: m.PrivacyRules, run: m.RunPrivacy, *, durable: bool):
        self._ledger, self._rules, self._run = Ledger(folder, durable=durable), rules, run

    def entries(self) -> list[Entry]:
        return self._ledger.entries(self._run.run_id)

    def size(self, exact: int) -> int:
        """The noised size, which is drawn once a run. The whole run must fit before that."""
        run = self._run
        if (size := self._ledger.size(run.run_id)) is None:
            self._check([("", Release(gaussian_multiplier(run.epsilon, run.delta)))])
            release = size_release(run.epsilon, run.delta)
            self.charge(SIZE, release, {})
            self._ledger.keep_size(run.run_id, size := noised_size(exact, release))
        return size

    def charge(self, operation: str, release: Release, plan: Plan) -> None:
        """Refuse already if the rest of the `plan` would not fit."""
        self._ledger.charge(self._run.run_id, (operation, release), partial(self._check_with, plan))

    def spent(self, plan: Plan) -> float:
        """This run's epsilon so far. Of many steps, it counts up to a twentieth ahead."""
        releases = []
        for name, release in self.entries():
            planned = plan.get(name, release).steps if release.sample_rate < 1 else 1
            stride = math.ceil(planned / FIGURES_AN_OPERATION)
            ahead = min(math.ceil(release.steps / stride) * stride, planned)
            releases.append(release._replace(steps=max(ahead, release.steps)))
        return epsilon_of(releases, self._run.delta)

    def _check_with(self, plan: Plan, total: Entry) -> None:
        name, release = total
        steps = max(release.steps, plan.get(name, release).steps)
        self._check(list((plan | {name: release._replace(steps=steps)}).items()))

    def _check(self, planned: list[Entry]) -> None:
        total, delta = self._rules.epsilon, self._rules.delta
        if total is None:
            return
        if not (wanted := self._ledger.epsilon(delta, self._run.run_id, planned)) <= total:
            raise RefusalError(
                f"Its privacy budget is epsilon {total:g} at delta {delta:g}, of which "
                f"{self._ledger.epsilon(delta):.3g} is spent. This run would take it to "
                f"{wanted:.3g}."
            )
