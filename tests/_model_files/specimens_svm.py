"""The classes of ``convexreg.svm``, columns that a model does not read, and tables."""

from convexreg import estimators, kernels, networks, svm
from convexreg._data.cells import Context
from convexreg._data.readers import infer_reader
from convexreg._tables.inputs import NamedColumns, RawColumns, plain_column
from convexreg._tables.table_model import Quantity, TableModel
from tests._model_files.specimens import INPUTS, PLACES, X, Y


def specimens():
    ridge = estimators.KernelRegressor(loss="square").fit(X[:, :1], Y)
    columns = [
        plain_column(name, infer_reader(cells, Context()))
        for name, cells in INPUTS["dated"].items()
    ]
    raw = RawColumns(tuple(columns))
    automatic = estimators.TableRegressor(terms=["a"]).fit(INPUTS["dated"], Y)
    return {
        "automatic": ("dated", TableModel(raw, Quantity("y"), automatic)),
        "svc": ("X", svm.SVC(C=9).fit(X, PLACES)),
        "nu_svc": ("X", svm.NuSVC().fit(X, PLACES % 2)),
        "svr": ("sparse", svm.SVR(kernel="linear").fit(INPUTS["sparse"], Y)),
        "nu_svr": ("gram", svm.NuSVR(kernel="precomputed").fit(INPUTS["gram"], Y)),
        "one_class_svm": ("X", svm.OneClassSVM().fit(X)),
        "unread": ("X", networks.rls(X, Y, kernel=kernels.Gaussian().on(1), lam=0.01).solve()),
        "header": (
            "frame",
            TableModel(NamedColumns((columns[0],)), Quantity("y"), ridge, ("y", "a")),
        ),
    }
