"""Cox regression with a risk that is smooth in age and dose, and never rises with the dose."""

import cvxpy as cp
import numpy as np
import pandas as pd

from convexreg import Function, Program, kernels

rng = np.random.default_rng(0)


def patients(count):
    return pd.DataFrame({"age": rng.uniform(30, 80, count), "dose": rng.uniform(0, 10, count)})


def true_risk(rows):
    return ((rows.age - 50) / 20) ** 2 - np.tanh(rows.dose / 3) * rows.age / 40


trial = patients(120)
event, dropout = rng.exponential(np.exp(-true_risk(trial))), rng.exponential(6, len(trial))
order = np.argsort(np.minimum(event, dropout))
trial, died = trial.iloc[order], np.flatnonzero((event < dropout)[order])

# The baseline hazard absorbs any intercept. Row i and those after it are at risk at its time.
risk = Function(kernels.Gaussian([1e-3, 2e-2]), offset=None, name="risk")
u, lam = risk(trial), cp.Parameter(nonneg=True)
likelihood = sum(u[i] - cp.log_sum_exp(u[i:]) for i in died) / len(trial)
grid = pd.DataFrame({"age": np.repeat([30, 45, 60, 80], 6), "dose": np.tile(range(0, 11, 2), 4)})
program = Program(
    cp.Maximize(likelihood - lam * risk.norm_squared), [risk.derivative(grid, "dose") <= 0]
)

new = patients(2000)
for lam.value in (1e-1, 1e-2, 1e-3):
    result = program.solve(tol=1e-6)
    agreement = np.corrcoef(result[risk].predict(new), true_risk(new))[0, 1]
    print(
        f"lam {lam.value:g}: certified {result.certificate.optimal}, "
        f"correlation with the true risk {agreement:.3f}"
    )
