"""What the linear head is compared with. Each sees the pooled features and the given labels."""

import numpy as np
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV, RidgeClassifierCV
from sklearn.model_selection import cross_val_predict


def ridge(features, labels):
    """Least squares, with the penalty chosen by leave-one-out."""
    return RidgeClassifierCV(alphas=np.logspace(-2, 3, 11)).fit(features, labels)


def logistic(features, labels):
    """Logistic regression, with the penalty chosen by three-fold cross-validation."""
    search = LogisticRegressionCV(
        Cs=np.logspace(-2, 2, 5), cv=3, scoring="neg_log_loss", max_iter=200
    )
    return LogisticRegression(C=search.fit(features, labels).C_[0], max_iter=300).fit(
        features, labels
    )


def corrected_logistic(features, labels, parts, plain):
    """Train through each client's P(label | class), counted on the surer half of each class.

    `plain` is the fitted logistic regression. Returns a function from features to classes.
    """
    probabilities = plain.predict_proba(features)
    classes = probabilities.shape[1]
    predicted, sureness = probabilities.argmax(1), probabilities.max(1)
    evidence = np.empty_like(probabilities)
    for part in parts:
        counts = np.eye(classes) + 1 / classes
        for each in np.unique(predicted[part]):
            rows = part[predicted[part] == each]
            sure = rows[sureness[rows] >= np.median(sureness[rows])]
            counts[each] += np.bincount(labels[sure], minlength=classes)
        evidence[part] = (counts / counts.sum(1, keepdims=True)).T[labels[part]]
    inputs = np.c_[features, np.ones(len(features))]

    def loss_and_gradient(flat):
        head = flat.reshape(-1, classes)
        prior = softmax(inputs @ head, axis=1)
        joint = prior * evidence
        likelihood = joint.sum(1, keepdims=True)
        gradient = inputs.T @ (prior - joint / likelihood)
        gradient[:-1] += head[:-1] / plain.C
        return np.square(head[:-1]).sum() / (2 * plain.C) - np.log(
            likelihood
        ).sum(), gradient.ravel()

    start = np.zeros(inputs.shape[1] * classes)
    fitted = minimize(
        loss_and_gradient, start, jac=True, method="L-BFGS-B", options={"maxiter": 60}
    )
    head = fitted.x.reshape(-1, classes)
    return lambda new: (new @ head[:-1] + head[-1]).argmax(1)


def cleanlab_audit(features, labels, plain):
    """Cleanlab's flags and suspicion scores, on five-fold logistic regression."""
    held_out = cross_val_predict(plain, features, labels, cv=5, method="predict_proba")
    flags = find_label_issues(labels, held_out, n_jobs=1)
    return flags, 1 - get_label_quality_scores(labels, held_out)
