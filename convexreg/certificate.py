"""The proof that comes with a solution."""

from dataclasses import dataclass

from convexreg._runtime.report import report


@dataclass(frozen=True, repr=False)
class Certificate:
    """How far a model can be from the optimum: dual ≤ min P ≤ primal.

    It is computed in float64 from the data, the kernel and the coefficients, and trusts no solver.
    """

    #: The model meets the constraints and ``relative_gap`` ≤ ``tol``. False means "not proved".
    optimal: bool
    #: The objective P at the model.
    primal: float
    #: A lower bound on P over all models.
    dual: float
    #: primal − dual, with an allowance for the rounding errors of the fitted values.
    gap: float
    #: gap / max(|primal|, |dual|), or 0 if the gap is below the rounding error of P.
    relative_gap: float
    #: A bound on ‖f − f*‖ in the kernel's norm: √(gap / lam), or infinity where there is none.
    error_bound: float
    #: The largest ℓ(u_i) + ℓ*(a_i) − a_i·u_i, which is 0 only if each a_i is a subgradient.
    subgradient_residual: float
    #: The norm of f + Σ q_i·a_i·K(x_i, ·) / (2·lam): the representer equation.
    representer_residual: float
    #: The largest entry of Ψ'c − R·d − r/2 in the scaled basis: the offset's orthogonality.
    offset_residual: float
    #: The most by which a constraint, or ``max_norm``, is exceeded.
    constraint_residual: float
    #: False where the bound rests on a numerical search, or on a matrix not shown semidefinite.
    rigorous: bool
    tol: float
    #: What the certificate is about, where that needs saying.
    note: str = ""

    def __repr__(self) -> str:
        verdict = "optimal" if self.optimal else "not proved optimal"
        fields = [
            ("primal", f"{self.primal:.12g}"),
            ("dual", f"{self.dual:.12g}"),
            ("relative gap", f"{self.relative_gap:.1e} (tolerance {self.tol:g})"),
            ("‖f − f*‖ at most", f"{self.error_bound:.1e}"),
            ("subgradient inclusion", f"{self.subgradient_residual:.1e}"),
            ("representer equation", f"{self.representer_residual:.1e}"),
            ("offset orthogonality", f"{self.offset_residual:.1e}"),
        ]
        if self.constraint_residual:
            fields.append(("constraints exceeded by", f"{self.constraint_residual:.1e}"))
        if self.note:
            fields.append(("note", self.note))
        return report(f"Certificate: {verdict}{'' if self.rigorous else ' (not rigorous)'}", fields)
