"""The command line's networks are those of ``convexreg.networks``."""

import pytest

from convexreg import kernels, networks
from convexreg.cli.plan import _NETWORKS
from convexreg.estimators._names import declaration
from tests.samples import blobs


def test_every_network_that_an_estimator_fits_is_offered():
    assert set(networks.__all__) - set(_NETWORKS) == {"svdd", "nu_svm", "nu_svr"}


@pytest.mark.parametrize("name", sorted(set(_NETWORKS) & set(networks.__all__) - {"one_class_svm"}))
def test_network_has_the_same_loss_and_offset(name):
    problem = getattr(networks, name)(*blobs(6), kernel=kernels.Linear(), C=1)
    loss, offset, task = _NETWORKS[name]
    assert declaration("loss", loss or "pinball") == problem.loss
    assert declaration("offset", offset) == problem.offset
    assert (task == "classification") == (problem.loss.targets == "labels")
