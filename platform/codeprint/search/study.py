"""Optuna's view of the trials. The study is rebuilt from their folders whenever it is needed."""

import warnings
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import TrialState

from codeprint.search.space import Space, contains
from codeprint.search.trials import STRIDE, Trial

STATES = {
    "running": TrialState.RUNNING,
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}
RANDOM_TRIALS = 4  # Optuna's 10 would leave a search of a dozen trials almost wholly random.
REDRAWS = 200


def study_of(space: Space, trials: list[Trial], sampler: BaseSampler | None = None) -> optuna.Study:
    """Each trial stands in it once, with its best stride."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    distributions: dict[str, BaseDistribution] = dict(space.drawn)
    if space.strides:
        distributions[STRIDE] = CategoricalDistribution(space.strides)
    for trial in trials:
        history = trial.history
        given = trial.params | {STRIDE: history.stride}
        # The first trial has the recipe's own settings, which may lie outside the space.
        inside = {key: d for key, d in distributions.items() if contains(d, given[key])}
        frozen = optuna.trial.create_trial(
            state=STATES[history.outcome],
            value=history.score if history.outcome == "complete" else None,
            params={key: given[key] for key in inside},
            distributions=inside,
            intermediate_values=dict(enumerate(history.checks.values())),
        )
        study.add_trial(frozen)
    return study


def next_params(space: Space, trials: list[Trial], seed: int) -> dict[str, Any] | None:
    """Settings that no trial has had, or None when a space of choices has no more."""
    seed = hash((seed, len(trials))) % 2**32
    with warnings.catch_warnings(action="ignore"):
        tpe = TPESampler(n_startup_trials=RANDOM_TRIALS, constant_liar=True, seed=seed)
    tried = [trial.params for trial in trials]
    for sampler, draws in ((tpe, 1), (RandomSampler(seed), REDRAWS)):
        study = study_of(space, trials, sampler)
        for _ in range(draws):
            if (params := study.ask(space.drawn).params) not in tried:
                return params
    return None
