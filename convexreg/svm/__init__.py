"""scikit-learn's support vector machines, solved exactly and certified.

Change ``from sklearn.svm import SVC`` to ``from convexreg.svm import SVC``. The parameters and the
fitted attributes are scikit-learn's, with ``certificate_`` added.
"""

from convexreg.svm._classifiers import SVC, NuSVC
from convexreg.svm._one_class import OneClassSVM
from convexreg.svm._regressors import SVR, NuSVR

__all__ = ["SVC", "SVR", "NuSVC", "NuSVR", "OneClassSVM"]
