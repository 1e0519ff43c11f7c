import os

import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="session")
def one_thread_for_each_worker():
    """Parallel workers already fill the cores, and spinning BLAS threads would slow them all."""
    import scipy.linalg  # noqa: F401  (its BLAS must be loaded to be limited)

    with threadpool_limits(1 if "PYTEST_XDIST_WORKER" in os.environ else None):
        yield
