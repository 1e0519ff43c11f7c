"""Select a tumour's measurements by a linear SVC's weights, then bag and calibrate an SVC."""

from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import BaggingClassifier
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.metrics import brier_score_loss
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale
from sklearn.svm import SVC

X, y = load_breast_cancer(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(scale(X), y, random_state=0)
linear = SVC(kernel="linear")
elimination = RFE(linear, n_features_to_select=8).fit(X_train, y_train)
print("by elimination", elimination.get_support(indices=True).tolist())
print("by size", SelectFromModel(linear).fit(X_train, y_train).get_support(indices=True).tolist())

X_train, X_test = elimination.transform(X_train), elimination.transform(X_test)
bagged = BaggingClassifier(SVC(gamma=0.1), n_estimators=10, random_state=0).fit(X_train, y_train)
print("bagged accuracy", round(bagged.score(X_test, y_test), 3))
calibrated = CalibratedClassifierCV(SVC(), ensemble=False).fit(X_train, y_train)
print("Brier score", round(brier_score_loss(y_test, calibrated.predict_proba(X_test)[:, 1]), 4))
