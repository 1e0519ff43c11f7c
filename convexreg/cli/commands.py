"""What ``fit`` and ``check`` do."""

from dataclasses import replace
from typing import Any

from convexreg._model_files import save
from convexreg._tables.table_model import Quantity, TableModel
from convexreg.cli import reports
from convexreg.cli.data import TrainingData, prepare, read
from convexreg.cli.options import CheckOptions, FitOptions, Options, say
from convexreg.cli.outputs import require_model_output
from convexreg.cli.plan import Plan
from convexreg.cli.tuned import choose_plan
from convexreg.problem import Problem


def fit(options: FitOptions) -> bool:
    """Fit and save. False if the model, saved all the same, is not proved optimal."""
    require_model_output(options)
    plan, data = plan_and_data(options)
    estimator = plan.estimator(data)
    say(f"Fitting {plan.method(data)} to {data.X.shape[0]:,} rows of {options.data}")
    facts = plan.fit(estimator, data)
    target = data.target
    if isinstance(target, Quantity):
        target = replace(target, quantiles=plan.quantiles)
    save(TableModel(data.inputs, target, estimator, data.header), options.output)
    found = reports.of_data(data, plan) | reports.of_fit(data, plan, estimator) | facts
    guarantees = () if options.filter else estimator.guarantees_
    found["guarantees"] = [reports.of_guarantee(data, each) for each in guarantees]
    found["model"] = str(options.output)
    print(reports.as_json(found) if options.json else reports.as_text(found))
    return found["certified"] is not False


def check(options: CheckOptions) -> tuple[bool, bool]:
    """Whether every problem may have a minimizer, and whether each was solved with a proof."""
    # The limit is for each solver. Tuning must not be cut short, or the problem would differ.
    plan, data = plan_and_data(replace(options, time_limit=None))
    summary = reports.of_data(data, plan)
    if not options.json:
        print(reports.as_text(summary))
    findings: list[dict[str, Any]] = []
    for name, problem in plan.problems(data):
        say(f"Checking {name}")
        found = _examined(problem, options)
        findings.append({"problem": name} | found)
        if not options.json:
            print("", f"{name}:", problem, *found.values(), sep="\n", flush=True)
    if options.json:
        print(reports.as_json(summary | {"problems": findings}))
    verdict = "proof" if options.prove else "certificate"
    solved = [found[verdict].optimal for found in findings if verdict in found]
    return len(solved) == len(findings), all(solved)


def plan_and_data(options: Options) -> tuple[Plan, TrainingData]:
    table = read(options.data, options, [options.target] if options.target else [])
    plan = choose_plan(options, is_libsvm=table.features is not None)
    return plan, prepare(table, options, plan.task, tuned=plan.tuned, loss=plan.log_link)


def _examined(problem: Problem, options: CheckOptions) -> dict[str, Any]:
    existence = problem.existence()
    found: dict[str, Any] = {"existence": existence}
    if existence.exists is False:
        return found
    solution = problem.solve(time_limit=options.time_limit)
    found["certificate"] = solution.certificate
    if options.prove:
        found["proof"] = solution.prove()
    found["solvers"] = problem.compare(time_limit=options.time_limit)
    found["uniqueness"] = solution.uniqueness()
    return found
