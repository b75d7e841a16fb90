"""The options that several commands share, and turning them into a recipe and a corpus."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from codeprint.errors import UserError

if TYPE_CHECKING:
    from codeprint.corpus.sources import Corpus
    from codeprint.recipes.recipe import Recipe

RecipeOption = Annotated[
    str,
    typer.Option("--recipe", envvar="CODEPRINT_RECIPE", help="A shipped recipe or a YAML file."),
]
DataOption = Annotated[
    str,
    typer.Option(
        "--data", envvar="CODEPRINT_DATA", help="demo, semeval:A|B|C, a file or a folder."
    ),
]
OutOption = Annotated[str | None, typer.Option("--out", help="The folder to write, or to resume.")]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings, by dotted path.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print the settings and resources only.")]


class Command(TyperCommand):
    """Refuses an option that is given twice. Typer would keep the last, and drop the other."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option in given:
            if given.count(option) > 1 and not getattr(option, "is_flag", False):
                raise UserError(f"{option.opts[0]} is given twice, and takes one value.")
        return super().parse_args(ctx, args)


def paths_and_overrides(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    from codeprint.recipes.overrides import is_override

    paths = [argument for argument in arguments if not is_override(argument)]
    return paths, list(filter(is_override, arguments))


def recipe_from(name: str, overrides: Sequence[str] | None) -> "Recipe":
    from codeprint.recipes.overrides import parse_overrides
    from codeprint.recipes.recipe import load_recipe

    return load_recipe(name, parse_overrides(overrides or []))


def corpus_from(source: str, recipe: "Recipe") -> "Corpus":
    from codeprint.corpus.sources import open_corpus

    return open_corpus(source, recipe.data)
