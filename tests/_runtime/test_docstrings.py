from convexreg._runtime.docstrings import shares_parameters


def source(X, lam, tol):
    """Fit.

    Parameters
    ----------
    X : array
        The rows.

        One for each observation.
    lam : float
        The penalty.
    tol : float
        The gap.

    Returns
    -------
    fit : Solution
    """


def test_missing_parameters_are_copied_in_the_order_of_the_signature():
    @shares_parameters(source)
    def network(lam, X):
        """A network.

        Parameters
        ----------
        lam : float
            Its own.

        Examples
        --------
        None.
        """

    assert network.__doc__ == (
        "A network.\n\nParameters\n----------\nlam : float\n    Its own.\n"
        "X : array\n    The rows.\n\n    One for each observation.\n\nExamples\n--------\nNone.\n"
    )


def test_a_class_with_no_section_gains_one():
    @shares_parameters(source)
    class Estimator:
        """An estimator."""

        def __init__(self, tol=None):
            pass

    assert Estimator.__doc__.split() == [
        *["An", "estimator.", "Parameters", "----------"],
        *["tol", ":", "float", "The", "gap."],
    ]
