"""A search's leaderboard, parameter importance and plots."""

import csv
import io
import warnings
from typing import Any

import optuna

from codeprint.members.interface import Member
from codeprint.recipes.overrides import setting_of
from codeprint.search.space import Space
from codeprint.search.study import study_of
from codeprint.search.trials import STRIDE, Trial, ranked
from codeprint.storage import Location


def leaderboard(trials: list[Trial]) -> list[dict[str, Any]]:
    """A row for each trial: the complete ones first, from best to worst."""
    complete = ranked(trials)
    has_strides = any(trial.history.stride for trial in trials)
    rows = []
    for trial in complete + [trial for trial in trials if trial not in complete]:
        history = trial.history
        row = {"trial": trial.number, "state": history.outcome, "macro_f1": history.score}
        stride = {STRIDE: history.stride} if has_strides else {}
        rows.append(row | trial.params | stride | {"reason": history.reason})
    return rows


def gain(trials: list[Trial], member: Member) -> dict[str, float]:
    """The best score, beside that of the recipe's own settings if trial 0 is complete."""
    best = ranked(trials)[0].history.score or 0.0
    first = trials[0].history
    own = first.score
    if first.stride_scores:  # It may have chosen another stride than the recipe's.
        own = first.stride_scores.get(str(setting_of(member, STRIDE)))
    if own is None:
        return {"best_f1": best}
    return {"best_f1": best, "recipe_f1": own, "gain": best - own}


def write_summary(folder: Location, space: Space, trials: list[Trial]) -> list[Location]:
    """Returns the files written. A plot that needs more complete trials is left out."""
    rows = leaderboard(trials)
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    files = [folder / "leaderboard.csv"]
    files[0].write_text(text.getvalue())

    from matplotlib import pyplot, style
    from optuna.visualization import matplotlib as plots

    study = study_of(space, trials)
    done = study.get_trials(states=[optuna.trial.TrialState.COMPLETE])
    values_of = {key: {trial.params.get(key) for trial in done} for key in space.describe()}
    varied = [key for key, values in values_of.items() if len(values - {None}) > 1]
    drawings: dict[str, Any] = {"history": plots.plot_optimization_history}
    if len({trial.value for trial in done}) > 1 and varied:
        drawings["importance"] = plots.plot_param_importances
    if len(done) > 2 and len(varied) > 1:
        drawings["contour"] = lambda s, **named: plots.plot_contour(s, varied[:4], **named)
    for name, draw in drawings.items():
        with warnings.catch_warnings(action="ignore"), style.context("default"), pyplot.ioff():
            draw(study, target_name="validation macro F1")
            figure = pyplot.gcf()
            figure.set_size_inches(10, 8 if name == "contour" else 4.5)
            files.append(folder / f"{name}.png")
            with files[-1].create() as stream:
                figure.savefig(stream, format="png", bbox_inches="tight")
            pyplot.close(figure)
    return files
