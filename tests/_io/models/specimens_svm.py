"""Columns that a model does not read."""

from convexreg import kernels, networks
from tests._io.models.specimens import X, Y


def specimens():
    return {"unread": ("X", networks.rls(X, Y, kernel=kernels.Gaussian().on(1), lam=0.01).solve())}
