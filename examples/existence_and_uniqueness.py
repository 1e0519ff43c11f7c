"""Three tiny problems: one minimizer, a whole interval of them, and none."""

import numpy as np

from convexreg import kernels, networks, offsets
from convexreg.errors import NoMinimizerError

x, y = np.array([-1.0, 1.0]), np.array([-1, 1])

print("1. An SVM on two points. Both lie on the margin, and they pin the intercept.\n")
problem = networks.svm(x, y, kernel=kernels.Linear(), lam=0.25)
print(problem.existence(), problem.solve().uniqueness(), sep="\n")

print(
    "\n2. With a larger lam both fall inside the margin, and their pulls on the intercept cancel.\n"
)
problem = networks.svm(x, y, kernel=kernels.Linear(), lam=1)
solution = problem.solve()
print(solution, solution.uniqueness(), sep="\n")
for b in (-0.6, -0.5, 0.0, 0.5, 0.6):
    print(f"  at b = {b:+.1f} the objective is {problem.objective(solution.coef, [b]):.2f}")

print("\n3. The logistic loss, with an unpenalized line that separates the two points.\n")
problem = networks.logistic(x, y, kernel=kernels.Gaussian(1), lam=1, offset=offsets.Polynomial(1))
verdict = problem.existence()
print(verdict)
for step in (1, 10, 100):
    objective = problem.objective(np.zeros(2), step * verdict.direction)
    print(f"  at {step:>3} × direction the objective is {objective:.2g}")
try:
    problem.solve()
except NoMinimizerError as error:
    print(f"\nsolve() raises NoMinimizerError: {error}")
