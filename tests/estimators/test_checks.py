from sklearn.utils.estimator_checks import parametrize_with_checks

from convexreg import estimators

ESTIMATORS = [
    estimators.KernelClassifier(),
    estimators.KernelClassifier(loss="logistic"),
    estimators.KernelRegressor(),
    estimators.KernelQuantileRegressor(),
    estimators.KernelOneClass(),
]


@parametrize_with_checks(ESTIMATORS)
def test_scikit_learn_contract(estimator, check):
    check(estimator)
