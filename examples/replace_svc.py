"""Replace scikit-learn's SVC in a pipeline: the same model, with a proof, and then a tuned one."""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from convexreg.estimators import KernelClassifier, KernelClassifierCV

X, y = load_digits(n_class=4, return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)

before = make_pipeline(StandardScaler(), SVC(C=10)).fit(X_train, y_train)
after = make_pipeline(StandardScaler(), KernelClassifier(C=10)).fit(X_train, y_train)
print(f"SVC's accuracy:      {before.score(X_test, y_test):.3f}")
print(f"KernelClassifier's:  {after.score(X_test, y_test):.3f}")
print(f"The same label for   {(before.predict(X_test) == after.predict(X_test)).mean():.1%}")
print(after[-1].certificate_)

tuned = make_pipeline(StandardScaler(), KernelClassifierCV(cv=3)).fit(X_train, y_train)
best = tuned[-1].best_params_
print(f"Tuned: C {best['C']:.3g}, gamma {best['gamma']:.3g}, {tuned.score(X_test, y_test):.3f}")
