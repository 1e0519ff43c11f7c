"""Choose an SVC's kernel and C for handwritten digits, and report on held-out images."""

from sklearn.datasets import load_digits
from sklearn.metrics import f1_score
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.svm import SVC

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.5, random_state=0)
grid = [
    {"kernel": ["rbf"], "gamma": [1e-3, 1e-4], "C": [1, 10, 100]},
    {"kernel": ["linear"], "C": [1, 10]},
]
search = GridSearchCV(SVC(), grid, cv=5).fit(X_train, y_train)
print(search.best_params_)
print("cross-validated", search.cv_results_["mean_test_score"].round(3).tolist())
print("F1", f1_score(y_test, search.predict(X_test), average=None).round(3).tolist())
