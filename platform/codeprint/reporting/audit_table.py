"""Prints an audit."""

from codeprint.corpus.audit.checks import Audit
from codeprint.reporting.console import print_table
from codeprint.reporting.terminal import printable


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
