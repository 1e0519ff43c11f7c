"""Temperature at weather stations: a thin-plate surface over the map, plus a line in altitude."""

import numpy as np
import pandas as pd

from convexreg import Problem, kernels, losses, offsets

rng = np.random.default_rng(0)
stations = pd.DataFrame(rng.uniform(0, 1, (400, 2)), columns=["east", "north"])
stations["altitude"] = 1500 * stations.east + rng.uniform(0, 1000, 400)
truth = 15 + 4 * np.sin(5 * stations.east) * np.cos(4 * stations.north) - 0.0065 * stations.altitude
temperature = truth + rng.normal(0, 0.3, 400)
temperature[:8] += 15  # Faulty thermometers, which the Huber loss shrugs off.
train, test = slice(300), slice(300, None)

for loss in (losses.Square(), losses.Huber(0.5)):
    problem = Problem(
        stations[train],
        temperature[train],
        loss=loss,
        kernel=kernels.Spline().on(["east", "north"]),
        offset=offsets.Polynomial(1),  # 1, east, north: the spline's null space; and altitude.
        lam=1e-5,
    )
    solution = problem.solve()
    error = np.sqrt(np.mean((solution.predict(stations[test]) - truth[test]) ** 2))
    print(problem, solution, sep="\n")
    print(f"{1000 * solution.offset_coef[-1]:.2f} degrees per km of altitude (the truth is -6.50)")
    print(f"{error:.2f} degrees of root-mean-square error at new stations\n")
