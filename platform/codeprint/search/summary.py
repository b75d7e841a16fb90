"""A search's leaderboard, parameter importance and plots."""

import csv
import io
import warnings
from typing import Any

import optuna

from codeprint.config import Member
from codeprint.search.space import STRIDE, Space
from codeprint.search.study import study_of
from codeprint.search.trials import Trial, ranked
from codeprint.storage import Location


def leaderboard(trials: list[Trial]) -> list[dict[str, Any]]:
    best_first = ranked(trials)
    return [
        {"trial": trial.number, "state": trial.history.outcome, "macro_f1": trial.history.score}
        | trial.params
        | {STRIDE: trial.history.stride, "reason": trial.history.reason}
        for trial in best_first + [trial for trial in trials if trial not in best_first]
    ]


def gain(trials: list[Trial], member: Member) -> dict[str, float]:
    """The best score beside that of the recipe's own settings, its stride included."""
    best = ranked(trials)[0].history.score or 0.0
    own = trials[0].history.stride_scores.get(str(member.windows.stride))
    return {"best_f1": best} | ({} if own is None else {"recipe_f1": own, "gain": best - own})


def write_summary(folder: Location, space: Space, trials: list[Trial]) -> list[Location]:
    """Returns the files written. A plot that needs more complete trials is left out."""
    rows, text = leaderboard(trials), io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    files = [folder / "leaderboard.csv"]
    files[0].write_text(text.getvalue())

    from matplotlib import pyplot, style
    from optuna.visualization import matplotlib as plots

    study = study_of(space, trials)
    done = study.get_trials(states=[optuna.trial.TrialState.COMPLETE])
    varied = [
        key for key in space.describe() if len({t.params.get(key) for t in done} - {None}) > 1
    ]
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
