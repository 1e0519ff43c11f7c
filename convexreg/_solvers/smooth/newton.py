"""Newton's method for the smooth losses."""

from collections.abc import Iterator

import numpy as np

from convexreg._core.candidate import Candidate
from convexreg._core.form import Form
from convexreg._runtime.arrays import EPS, Array
from convexreg._solvers.base import Settings
from convexreg._solvers.smooth.ridge_system import RidgeSystem, require_streamable
from convexreg._solvers.wrappers.by_output import ByOutput

_MOST_STEPS = 100


class Newton(ByOutput):
    name = "native"

    def why_not(self, form: Form) -> str | None:
        if not form.loss.smooth:
            return f"Newton's method needs a smooth loss, such as the logistic, got {form.loss!r}"
        return "Newton's method takes no constraints" if form.constraints else None

    def require_affordable(self, form: Form, retry: bool) -> None:
        require_streamable(form)

    def propose_part(
        self, form: Form, settings: Settings, start: Candidate | None
    ) -> Iterator[Candidate]:
        loss, frame = form.loss, form.offset
        if form.gram.rank > 32:
            form.gram.hold_if_room(0.6)

        def smooth_part(coef: Array) -> Array:
            return form.gram @ coef + frame.absorbed @ (frame.absorbed.T @ coef)

        def objective(coef: Array, values: Array, beta: Array) -> float:
            risk = form.weights * loss.value(form.y, values + frame.normals @ beta + form.shift)
            return float(
                risk.sum() + form.lam * ((coef * values).sum() + 2 * frame.rhs @ beta[:, 0])
            )

        point = np.zeros(form.y.shape), np.zeros(form.y.shape), np.zeros((len(frame.rhs), 1))
        if start is not None:
            warm = start.coef, smooth_part(start.coef), frame.free_part(start.offset)
            point = min(point, warm, key=lambda each: objective(*each))

        flat_steps = 0
        for step in range(_MOST_STEPS):
            coef, values, beta = point
            fitted, before = values + frame.normals @ beta + form.shift, objective(*point)
            settings.tell(f"Newton: step {step}, objective {before:.8g}")
            ridge = 1 / (form.dual_scale * np.maximum(loss.curvature(form.y, fitted), 1e-30))
            mismatch = coef + form.dual_scale * loss.subdifferential(form.y, fitted)[0]
            rhs = frame.rhs[:, None] - frame.normals.T @ coef
            system = RidgeSystem(form, ridge)
            change, beta_change = system.solve(-ridge * mismatch, rhs, 1e-6, settings)
            direction = change, smooth_part(change), beta_change
            for length in 0.5 ** np.arange(40):
                trial = tuple(x + length * dx for x, dx in zip(point, direction, strict=True))
                if (after := objective(*trial)) <= before + 1e-11 * abs(before):
                    point = trial[0], trial[1], trial[2]
                    break
            # Convergence is quadratic: after a step that gains so little, only rounding is left.
            if before - after <= 1e3 * EPS * abs(before) or settings.expired:
                yield Candidate.from_dual(form, point[0], point[2])
                if (flat_steps := flat_steps + 1) == 3:
                    return
                point = point[0], smooth_part(point[0]), point[2]
        yield Candidate.from_dual(form, point[0], point[2])
