"""The certificate that comes with a solution, and the proof that can be asked of it."""

from dataclasses import dataclass

from convexreg._runtime.report import report


@dataclass(frozen=True, repr=False)
class Certificate:
    """How far a model can be from the optimum: dual ≤ min P ≤ primal.

    It is computed in float64 from the data, the kernel and the coefficients, and trusts no solver.
    The gap decides, and the residuals show which condition of the representer theorem is at fault.

    Attributes
    ----------
    optimal : bool
        The model meets the constraints and ``relative_gap`` ≤ ``tol``. False means "not proved".
    primal : float
        The objective P at the model, in float64. If its error may pass ``tol``, ``note`` says so.
    dual : float
        A lower bound on P over all models, which allows for the error of evaluating P.
    gap : float
        A bound on the model's exact P less min P: primal − dual, but for the error that they share.
    relative_gap : float
        gap / max(``|primal|``, ``|dual|``), or 0 if the gap is below the rounding floor of P.
    error_bound : float
        √(gap / lam), which is at least ‖f − f*‖ for the exact optimum f*. Infinite where there is
        no such bound: for a hull, a slack ``max_norm`` or a broken constraint.
    subgradient_residual : float
        The largest ℓ(u_i) + ℓ*(a_i) − a_i·u_i, which is 0 only if each a_i is a subgradient.
    representer_residual : float
        The norm of f + Σ q_i·a_i·K(x_i, ·) / (2·lam): the representer equation.
    offset_residual : float
        The largest entry of Ψ'c − R·d − r/2 in the scaled basis, which is Σc for a free intercept.
    constraint_residual : float
        The most by which a constraint, or ``max_norm``, is exceeded. If it is not proved to hold,
        this includes the rounding error.
    rigorous : bool
        False where something in the bound was sampled, searched for or assumed.
    tol : float
        The relative gap that was asked for.
    note : str
        What the certificate is about or rests on, where that needs saying.

    Examples
    --------
    >>> from convexreg import kernels, networks
    >>> problem = networks.svm([-1.0, 1.0], [-1, 1], kernel=kernels.Linear(), lam=1)
    >>> certificate = problem.solve().certificate
    >>> certificate.optimal, round(certificate.dual, 9), round(certificate.primal, 9)
    (True, 0.75, 0.75)
    """

    optimal: bool
    primal: float
    dual: float
    gap: float
    relative_gap: float
    error_bound: float
    subgradient_residual: float
    representer_residual: float
    offset_residual: float
    constraint_residual: float
    rigorous: bool
    tol: float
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


@dataclass(frozen=True, repr=False)
class Proof:
    """What ``Solution.prove`` shows: lower ≤ min P ≤ P at the model ≤ upper.

    Every number is rounded outward, and nothing is allowed for rounding. So a perfect fit, with
    min P = 0, is ``optimal`` only if it is exact: read ``gap`` there.

    Attributes
    ----------
    optimal : bool
        Whether ``relative_gap`` ≤ ``tol``. False means "not proved".
    lower : float
        At most P at any model; −inf if no dual point could be made exactly feasible.
    upper : float
        At least P at this model. Where rounding takes ‖f‖ past ``max_norm``, it is also at least P
        with f scaled back to that bound, and an excess above ``tol`` is never optimal.
    gap : float
        upper − lower.
    relative_gap : float
        gap / max(``|upper|``, ``|lower|``).
    tol : float
        The relative gap that was asked for.
    note : str
        What was assumed about the offset, if anything, and any excess over ``max_norm``.

    Examples
    --------
    The minimum is 1/3, which no float equals.

    >>> from convexreg import kernels, networks
    >>> proof = networks.rls([1.0], [1.0], kernel=kernels.Linear(), lam=0.5).solve().prove()
    >>> proof.lower, proof.upper
    (0.3333333333333333, 0.33333333333333337)
    """

    optimal: bool
    lower: float
    upper: float
    gap: float
    relative_gap: float
    tol: float
    note: str = ""

    def __repr__(self) -> str:
        # All the digits are shown, since rounding them would move a bound inward.
        fields = [
            ("min P at least", repr(self.lower)),
            ("P at the model at most", repr(self.upper)),
            ("relative gap", f"{self.relative_gap:.1e} (tolerance {self.tol:g})"),
            *([("note", self.note)] if self.note else []),
        ]
        return report(f"Proof: {'optimal' if self.optimal else 'NOT proved optimal'}", fields)
