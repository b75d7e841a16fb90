"""Renders `report.html`: one file, with no script and nothing to fetch."""

import base64
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from matplotlib.figure import Figure

from codeprint.ensembles.model import SavedModel
from codeprint.recipes.recipe import Recipe
from codeprint.reporting.calibration import Reliability
from codeprint.reporting.findings import Findings
from codeprint.training.history import History

CURVES = {"loss": "training loss", "validation_macro_f1": "validation macro F1"}


def render_report(
    findings: Findings,
    recipe: Recipe,
    model: SavedModel,
    leaderboards: Mapping[str, list[dict[str, Any]]],
) -> str:
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined
    )
    templates.filters["score"] = lambda value: "–" if value is None else f"{value:.3f}"
    templates.filters["percent"] = lambda value: f"{value:.1%}"
    templates.filters["count"] = lambda value: f"{int(value):,}"
    histories = {name: member.history() for name, member in model.members.items()}
    histories = {name: history for name, history in histories.items() if history.points}
    return templates.get_template("report.html").render(
        findings=findings,
        recipe=recipe,
        recipe_text=recipe.dump(),
        histories=histories,
        curves=_learning_curves(histories) if histories else None,
        reliability=_reliability(findings.reliability),
        leaderboards=leaderboards,
    )


def _learning_curves(histories: Mapping[str, History]) -> str:
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    for axes, (key, title) in zip(figure.subplots(1, len(CURVES)), CURVES.items(), strict=True):
        for name, history in histories.items():
            steps, values = history.curve(key)
            epochs = [step / history.epoch_steps for step in steps]
            axes.plot(epochs, values, "-" if key == "loss" else "o-", label=name, linewidth=1.2)
        axes.set(title=title, xlabel="epoch", xlim=(0, None))
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].legend(frameon=False)
    return _inline(figure)


def _reliability(bins: Reliability) -> str:
    figure = Figure(figsize=(4.4, 3.8), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], ":", color="grey", linewidth=1)
    axes.plot(bins.confidence, bins.accuracy, "o-", linewidth=1.2, clip_on=False)
    for rows, x, y in zip(bins.rows, bins.confidence, bins.accuracy, strict=True):
        axes.annotate(f"{rows:,}", (x, y), xytext=(4, -11), textcoords="offset points", size=8)
    axes.set(xlabel="probability of the class called", ylabel="share of rows that are right")
    axes.set(xlim=(0, 1), ylim=(0, 1))
    axes.spines[["top", "right"]].set_visible(False)
    return _inline(figure)


def _inline(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="svg")
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
