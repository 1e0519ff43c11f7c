"""The commands' options. Each field is one option, declared as typer reads it."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option


def _columns(help: str) -> Any:
    return Option(metavar="COLUMN", help=f"{help} Repeat it for several.")


Data = Annotated[
    Path,
    Argument(metavar="DATA", help="A CSV, xlsx, Parquet or LIBSVM file; - is standard input."),
]
DropIncomplete = Annotated[
    bool, Option("--drop-incomplete", help="Leave out the rows with a missing value.")
]
Force = Annotated[bool, Option("--force", help="Let the output replace a file of another kind.")]
Json = Annotated[bool, Option("--json", help="Print the report as JSON.")]


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """How every command reads its table."""

    has_header: Annotated[
        bool | None,
        Option(
            "--header/--no-header",
            show_default=False,
            help="Whether the first row holds names. Without names, columns are numbered from 1.",
        ),
    ] = None
    missing: Annotated[
        list[str] | None, Option(metavar="TEXT", help="A cell that means a missing value.")
    ] = None
    encoding: Annotated[str, Option(metavar="NAME", help="The file's text encoding.")] = "utf-8"
    separator: Annotated[
        str | None, Option(metavar="CHARACTER", help="By default a comma, semicolon, tab or bar.")
    ] = None
    decimal: Annotated[
        Literal["point", "comma"] | None,
        Option(help="The decimal mark. By default, from the cells."),
    ] = None
    day_first: Annotated[
        bool | None,
        Option(
            "--day-first/--month-first",
            show_default=False,
            help="The order of a date like 01/02/2024. By default, from the other dates.",
        ),
    ] = None
    sheet: Annotated[
        str | None,
        Option(metavar="NAME", help="A workbook's sheet, by its name or its number from 1."),
    ] = None


@dataclass(frozen=True)
class Options(FileOptions):
    """What ``fit`` and ``check`` share: the training table and the model."""

    data: Data
    target: Annotated[
        str | None, Option(metavar="COLUMN", help="The column to predict. LIBSVM files need none.")
    ] = None
    auto: Annotated[
        bool,
        Option("--auto", help="Tune everything: the default, unless an option states a model."),
    ] = False
    additive: Annotated[
        bool, Option("--additive", help="As --auto, with a term of its own for each column.")
    ] = False
    task: Annotated[
        Literal["classification", "regression"] | None, Option(help="By default, from the target.")
    ] = None
    network: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Fit this in place of a tuned model: svm, l2_svm, modified_svm, smooth_svm, "
            "logistic, multinomial; ls_svm, proximal_svm, rls; svr, quantile, "
            "expectile; poisson for counts, gamma for positive amounts; one_class_svm.",
        ),
    ] = None
    kernel: Annotated[
        Literal["gaussian", "linear", "polynomial", "laplacian", "matern", "spline", "learned"]
        | None,
        Option(
            metavar="NAME",
            help="gaussian (the default), linear, polynomial, laplacian, matern, spline, or "
            "learned: the best mixture of Gaussians of all widths.",
        ),
    ] = None
    gamma: Annotated[
        float | None, Option(help="The kernel's gamma. By default, from the data.")
    ] = None
    degree: Annotated[int | None, Option(help="The polynomial kernel's degree; 3 by default.")] = (
        None
    )
    rank: Annotated[int | None, Option(help="Use this many Nyström centres, for large tables.")] = (
        None
    )
    offset: Annotated[
        Literal["none", "constant", "linear", "quadratic"] | None,
        Option(help="The unpenalized part. By default, the network's own."),
    ] = None
    lam: Annotated[float | None, Option(help="The weight of the squared norm.")] = None
    C: Annotated[
        float | None,
        Option("--C", "-C", "-c", help="1 / (2 lam rows); 1 by default, except for quantiles."),
    ] = None
    nu: Annotated[float | None, Option(help="For one_class_svm: the share of outliers; 0.5.")] = (
        None
    )
    epsilon: Annotated[
        float | None, Option(help="For svr: the free error, in the target's units.")
    ] = None
    expectile: Annotated[
        float | None,
        Option(metavar="LEVEL", help="Fit this expectile, such as 0.9; 0.5 is the mean."),
    ] = None
    cv: Annotated[
        int | None,
        Option(metavar="FOLDS", min=2, help="Cross-validate C and gamma, or the one not given."),
    ] = None
    filter: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="A spectral filter in place of a network: tikhonov, iterated_tikhonov, landweber, "
            "nu_method or cut_off.",
        ),
    ] = None
    increasing: Annotated[list[str] | None, _columns("The prediction never falls along it.")] = None
    decreasing: Annotated[list[str] | None, _columns("The prediction never rises along it.")] = None
    quantiles: Annotated[
        str | None, Option(metavar="0.1,0.5,0.9", help="Fit these quantiles, without crossing.")
    ] = None
    solver: Annotated[str | None, Option(metavar="NAME", help="auto, native, clarabel, ...")] = None
    tol: Annotated[float | None, Option(help="The relative duality gap to certify.")] = None
    time_limit: Annotated[
        float | None, Option(metavar="SECONDS", help="The time for a tuned fit, or a solve.")
    ] = None
    ignore: Annotated[list[str] | None, _columns("Leave a column out.")] = None
    text: Annotated[list[str] | None, _columns("Read a column as categories.")] = None
    standardize: Annotated[bool, Option(help="Give numbers mean 0 and standard deviation 1.")] = (
        True
    )
    drop_incomplete: DropIncomplete = False
    json: Json = False


@dataclass(frozen=True, kw_only=True)
class FitOptions(Options):
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")]
    force: Force = False


@dataclass(frozen=True)
class CheckOptions(Options):
    time_limit: Annotated[float | None, Option(metavar="SECONDS", help="For each solver.")] = 10.0
    prove: Annotated[bool, Option("--prove", help="Also prove the gap in ball arithmetic.")] = False


@dataclass(frozen=True)
class ApplyOptions(FileOptions):
    """What ``predict`` and ``score`` share."""

    model: Annotated[Path, Argument(metavar="MODEL", help="A model file.")]
    data: Data
    first_index: Annotated[
        int | None,
        Option(min=0, max=1, help="A LIBSVM file's first index, for a model saved from Python."),
    ] = None


@dataclass(frozen=True)
class PredictOptions(ApplyOptions):
    output: Annotated[
        Path | None, Option("--output", "-o", help="A file in place of standard output.")
    ] = None
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add a column for each class's probability.")
    ] = False
    interval: Annotated[
        float | None,
        Option(metavar="LEVEL", help="Add the ends of a prediction interval, such as 0.9."),
    ] = None
    verbatim: Annotated[
        bool, Option("--verbatim", help="Put no ' before labels that look like formulas.")
    ] = False
    drop_incomplete: Annotated[
        bool,
        Option(
            "--drop-incomplete",
            help="Leave the prediction empty for a missing value or an unseen category.",
        ),
    ] = False
    force: Force = False


@dataclass(frozen=True)
class ScoreOptions(ApplyOptions):
    target: Annotated[
        str | None,
        Option(metavar="COLUMN", help="The true values. By default, the training target."),
    ] = None
    drop_incomplete: DropIncomplete = False
    json: Json = False


def say(text: str) -> None:
    """Print progress or an error, on standard error."""
    print(text, file=sys.stderr, flush=True)
