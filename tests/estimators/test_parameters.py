from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.gaussian_process.kernels import RBF
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from convexreg import constraints, kernels, losses, offsets
from convexreg.errors import InputError
from convexreg.estimators import KernelClassifier, KernelRegressor
from tests.samples import blobs

X, Y = blobs(40)


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"gamma": 9.0},
        {"kernel": kernels.Gaussian(9.0)},
        {"kernel": kernels.Gaussian(), "gamma": 9.0},
        {"kernel": (1 * kernels.Gaussian()).on([0, 1])},
        {"kernel": kernels.Gaussian() + 0 * kernels.Linear(), "gamma": 9.0},
        {"kernel": partial(rbf_kernel, gamma=9.0)},
    ],
)
def test_kernel_gamma_reaches_the_fit(params):
    expected = KernelRegressor(kernel=kernels.Gaussian(0.3)).fit(X, Y).predict(X)
    original = KernelRegressor(**params)
    model = clone(clone(original).set_params(kernel__gamma=0.3))
    assert model.get_params()["kernel__gamma"] == 0.3
    assert model.fit(X, Y).predict(X) == pytest.approx(expected)
    before = original.get_params()
    assert original.set_params(**before).get_params() == before


def test_paths_into_every_kind_of_declaration():
    model = KernelRegressor(
        kernel=kernels.Gaussian(1.0) + kernels.Gaussian(2.0),
        offset="polynomial",
        constraints=[constraints.Bounded(0, 1)],
    )
    model.set_params(
        kernel__terms__1__gamma=5.0, offset__degree=2, constraints__0__upper=3, loss__epsilon=0.4
    )
    assert model.kernel == kernels.Gaussian(1.0) + kernels.Gaussian(5.0)
    assert model.offset == offsets.Polynomial(2)
    assert model.constraints == (constraints.Bounded(0, 3),)
    assert model.epsilon == 0.4
    assert model.set_params(loss="huber", loss__delta=2.0).loss == losses.Huber(2.0)
    with pytest.raises(InputError, match=r"more than one parameter 'gamma'.*terms__0__gamma"):
        model.set_params(kernel__gamma=1.0)
    with pytest.raises(InputError, match="no parameter 'gama'"):
        KernelRegressor().set_params(kernel__gama=1.0)
    with pytest.raises(InputError, match="delta must be"):
        model.set_params(loss__delta=-1)


def test_a_scikit_learn_kernel_is_copied_and_not_changed():
    given = RBF(1.0)
    model = KernelRegressor(kernel=given).set_params(kernel__length_scale=2.0).fit(X, Y)
    assert given.length_scale == 1.0
    assert model.predict(X) == pytest.approx(KernelRegressor(gamma=1 / 8).fit(X, Y).predict(X))


def test_a_custom_kernels_parameter_in_a_grid_search_with_two_workers():
    @dataclass(frozen=True)
    class Cauchy(kernels.Kernel):
        width: float = 1.0

        def gram(self, X, Z):
            return 1 / (1 + ((X[:, None] - Z) ** 2).sum(axis=2) / self.width**2)

    def pipeline(kernel):
        return make_pipeline(StandardScaler(), KernelClassifier(loss="square", kernel=kernel))

    widths = [0.01, 0.3, 3.0]
    grid = {"kernelclassifier__kernel__width": widths}
    search = GridSearchCV(pipeline(Cauchy()), grid, cv=3, scoring="roc_auc", n_jobs=2).fit(X, Y)
    separate = [
        cross_val_score(pipeline(Cauchy(width)), X, Y, cv=3, scoring="roc_auc").mean()
        for width in widths
    ]
    assert search.cv_results_["mean_test_score"] == pytest.approx(separate)
    assert len(np.unique(separate)) == 3


def test_scale_is_that_of_the_columns_that_the_kernel_reads():
    model = KernelRegressor(kernel=kernels.Gaussian().on([0]), gamma="scale").fit(X * [1, 9], Y)
    assert model.kernel_.kernel.gamma == pytest.approx(1 / X[:, 0].var())
