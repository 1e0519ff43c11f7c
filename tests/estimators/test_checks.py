import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from convexreg import estimators

ESTIMATORS = [
    estimators.KernelClassifier(),
    estimators.KernelClassifier(loss="logistic"),
    estimators.KernelClassifier(kernel="precomputed"),
    estimators.KernelRegressor(),
    estimators.KernelQuantileRegressor(),
    estimators.KernelOneClass(),
    estimators.SpectralRegressor(),
    estimators.SpectralClassifier(),
    estimators.KernelClassifierCV(Cs=[0.5, 5], gammas=1, cv=2),
    estimators.KernelRegressorCV(loss="square", Cs=3, gammas=2),
]


def indefinite_inputs(estimator):
    checks = "check_positive_only_tag_during_fit", "check_estimators_dtypes"
    reason = "It shifts or truncates the Gram matrix, and an indefinite one is refused."
    return dict.fromkeys(checks, reason) if estimator.kernel == "precomputed" else {}


# The checks fit noise, for which the best lam lies at the edge of any grid.
@pytest.mark.filterwarnings("ignore:.*on the grid:convexreg.errors.ConvergenceWarning")
@parametrize_with_checks(ESTIMATORS, expected_failed_checks=indefinite_inputs)
def test_scikit_learn_contract(estimator, check):
    check(estimator)
