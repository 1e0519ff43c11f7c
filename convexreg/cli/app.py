"""The commands' arguments, and the exit status of each kind of ending."""

import inspect
import io
import os
import re
import sys
import warnings
from collections.abc import Callable, Collection, Sequence
from typing import Annotated, Any

import typer

import convexreg
from convexreg.cli import options as o
from convexreg.errors import ConvexRegError, InfeasibleError, NoMinimizerError, TooLargeError

BAD_INPUT = 2
UNCERTIFIED = 3
NO_SOLUTION = 4
TOO_LARGE = 5

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _version(wanted: bool) -> None:
    if wanted:
        print(f"convexreg {convexreg.__version__}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, help="Show the version.")
    ] = False,
) -> None:
    """Fit kernel models to tables, with a proof that each fit is optimal.

    Exit status: 0 done, 2 bad input, 3 not certified, 4 no solution, 5 over the memory budget.
    """


def _command(options: type, without: Collection[str] = ()) -> Callable[[Callable[..., None]], None]:
    """Registers a function of one dataclass as a command, whose options are the fields."""
    fields = inspect.signature(options).parameters.values()
    taken = [each.replace(kind=each.KEYWORD_ONLY) for each in fields if each.name not in without]

    def register(run: Callable[..., None]) -> None:
        def command(**given: Any) -> None:
            run(options(**given))

        # typer reads a function's options from these two.
        command.__signature__ = inspect.Signature(taken)  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in taken}
        app.command(run.__name__, help=run.__doc__)(command)

    return register


@_command(o.FitOptions)
def fit(options: o.FitOptions) -> None:
    """Fit a model to a table, certify it, and save it. With no model options, it is tuned."""
    from convexreg.cli import commands

    raise typer.Exit(0 if commands.fit(options) else UNCERTIFIED)


@_command(o.PredictOptions)
def predict(options: o.PredictOptions) -> None:
    """Write a CSV with one prediction for each row of a table."""
    from convexreg.cli import predicting

    predicting.predict(options)


@_command(o.ScoreOptions)
def score(options: o.ScoreOptions) -> None:
    """Give a model's accuracy or error on a table that holds the true values."""
    from convexreg.cli import scoring

    scoring.score(options)


@_command(o.CheckOptions, without=("cv", "filter", "solver", "tol"))
def check(options: o.CheckOptions) -> None:
    """Say whether a minimizer exists and is unique, and compare the solvers."""
    from convexreg.cli import commands

    exists, certified = commands.check(options)
    if not exists:
        raise typer.Exit(NO_SOLUTION)
    raise typer.Exit(0 if certified else UNCERTIFIED)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command, and exit with its status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = _show_warning
            # On Windows, typer would take --missing ? for a pattern of file names.
            app(arguments, prog_name="convexreg", windows_expand_args=False)
    except (NoMinimizerError, InfeasibleError) as error:
        _fail(error, NO_SOLUTION)
    except (TooLargeError, MemoryError) as error:
        _fail(_with_flags(error), TOO_LARGE)
    except (ConvexRegError, ImportError) as error:
        _fail(error, BAD_INPUT)
    except OSError as error:
        name = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        _fail(f"{name}{error.strerror or error}.", BAD_INPUT)


def _show_warning(message: Warning | str, *where: object, **more: object) -> None:
    o.say(f"warning: {message}".replace("raise time_limit", "raise --time-limit"))


def _with_flags(error: Exception) -> str:
    """A refusal for memory, whose advice to Python's users is restated for the shell."""
    from convexreg._runtime.memory import NYSTROM_ADVICE

    parts = re.fullmatch(r"(.* GB\.) (.*), or raise convexreg.memory_budget\.", str(error))
    if parts is None:
        return str(error) or "The machine ran out of memory."
    cause, advice = parts.groups()
    if NYSTROM_ADVICE in advice:
        advice = "Pass --rank 1000, which fits a Nyström model"
    elif "kernels." in advice:
        advice = "Use fewer rows"
    return f"{cause} {advice}, or raise the environment's CONVEXREG_MEMORY_GB."


def _fail(message: object, status: int) -> None:
    o.say(f"error: {message}")
    sys.exit(status)
