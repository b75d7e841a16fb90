"""What the commands print to standard output."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from codeprint.corpus.audit.checks import Audit
from codeprint.members.interface import Member, SavedMember
from codeprint.reporting.findings import Findings
from codeprint.reporting.terminal import printable
from codeprint.search.trials import Trial


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    table = Table(*map(printable, header), box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*map(_cell, row))
    # Labels are users' text and not markup. The width keeps paths on one line, to be copied.
    Console(markup=False, emoji=False, highlight=False, width=500).print(table)


def print_fields(fields: Mapping[str, object]) -> None:
    for name, value in fields.items():
        print(f"  {name:<12} {_cell(value)}")


def print_members(members: Sequence[SavedMember]) -> None:
    rows = [[member.name, member.history().score, member.folder] for member in members]
    print_table(["member", "validation macro F1", "folder"], rows)


def print_search(trials: list[Trial], member: Member) -> None:
    from codeprint.search.summary import gain, leaderboard  # It imports Optuna.

    rows = leaderboard(trials)
    print_table(list(rows[0]), [list(row.values()) for row in rows])
    print_fields(gain(trials, member))


def print_scores(summary: Mapping[str, Any]) -> None:
    measures = ("precision", "recall", "f1")
    rows = []
    for name, scores in summary["classes"].items():
        rows.append([name, *(scores[measure] for measure in measures), scores["rows"]])
    for average in ("macro", "weighted"):
        averages = [summary[f"{average}_{measure}"] for measure in measures]
        rows.append([f"({average})", *averages, summary["rows"]])
    print_table(["class", "precision", "recall", "F1", "rows"], rows)
    macro_f1 = f"{summary['macro_f1']:.3f} (95% interval {_interval(summary)})"
    print_fields({"macro F1": macro_f1, "accuracy": summary["accuracy"]})


def print_findings(findings: Findings) -> None:
    header = ["", "validation macro F1", f"{findings.split} macro F1", "95% interval", "accuracy"]
    rows = [
        [name, row["validation_macro_f1"], row["macro_f1"], _interval(row), row["accuracy"]]
        for name, row in findings.scores.items()
    ]
    print_table(header, rows)
    print(f"  The expected calibration error is {findings.reliability.error:.3f}.")
    for point in findings.operating_points:
        print(
            f"  ensemble.false_accusations={point.rate} accuses {point.accused:.1%} of human rows, "
            f"and catches {point.caught:.1%} of the others."
        )
    print()


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.1e}" if 0 < value < 0.001 else f"{value:.3f}"
    return "" if value is None else printable(str(value))


def _interval(summary: Mapping[str, Any]) -> str:
    low, high = summary["macro_f1_interval"]
    return f"{low:.3f} to {high:.3f}"


def print_audit(audit: Audit) -> None:
    splits = audit.splits.values()
    classes = dict.fromkeys(name for split in splits for name in split["classes"])
    rows = [
        ["rows", *(f"{split['rows']:,}" for split in splits)],
        *(
            [f"class {name}", *(_share(s["classes"].get(name), s["rows"]) for s in splits)]
            for name in classes
        ),
        *(
            [f"characters, {key}", *(f"{split['characters'][key]:,}" for split in splits)]
            for key in ("median", "p99", "max")
        ),
    ]
    print_table(["", *audit.splits], rows)
    if audit.tokens:
        header = ["tokens", "median", "p90", "p99", "window", "rows over it"]
        shares = ("rows_over_window", "tokens_lost_to_truncation", "tokens_lost_to_windows")
        rows = [
            [
                name,
                *(f"{tokens[key]:,}" for key in header[1:5]),
                *(f"{tokens[key]:.1%}" for key in shares),
            ]
            for name, tokens in audit.tokens.items()
        ]
        print_table([*header, "lost to truncation", "lost with windows"], rows)
    rows = [
        [
            f"within {pair['of']}"
            if pair["split"] == pair["of"]
            else f"{pair['split']} of {pair['of']}",
            f"{pair['exact']:,}",
            f"{pair['near']:,}",
            " and ".join(pair["examples"][0]) if pair["examples"] else "",
        ]
        for pair in audit.duplicates
    ]
    conflicts = audit.conflicting_labels
    example = " and ".join(conflicts["examples"][0]) if conflicts["examples"] else ""
    rows.append(["under two labels", f"{conflicts['rows']:,}", "", example])
    print_table(["duplicate rows", "exact", "near", "such as"], rows)
    for warning in audit.warnings:
        print(f"warning: {printable(warning)}")
    print(f"The audit {'failed' if audit.errors else 'passed'}.")


def _share(count: int | None, rows: int) -> str:
    return "" if count is None else f"{count:,} ({count / rows:.1%})"
