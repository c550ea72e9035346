"""What the linear head is compared with. Each sees the pooled features and the given labels."""

import numpy as np
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.linear_model import (
    LogisticRegression,
    LogisticRegressionCV,
    RidgeClassifier,
    RidgeClassifierCV,
)
from sklearn.model_selection import cross_val_predict

SMOOTHING = 0.02  # of each sample, added to its own label's class and spread over all classes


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
    """Logistic regression through P(client and label | class): a forward correction.

    The client is part of what is observed. With P(label | class) alone, a class that a client lacks
    would be estimated there from the head's errors, and would explain that client's labels away.
    The penalty is `plain`'s or a weaker one, by the likelihood of a held-out fifth.
    Returns a function from features to classes.
    """
    evidence = _evidence(features, labels, parts)
    inputs = np.c_[features, np.ones(len(features))]
    held = np.random.default_rng(0).permutation(len(labels)) % 5 == 0
    head, tried = np.zeros((inputs.shape[1], evidence.shape[1])), []
    for strength in plain.C * np.logspace(-0.5, 1.5, 5):
        head = _fit(head, inputs[~held], evidence[~held], 1 / strength)
        tried.append((_loss(head, inputs[held], evidence[held], 0)[0], strength, head))
    _, strength, head = min(tried, key=lambda each: each[0])
    head = _fit(head, inputs, evidence, 1 / strength)
    return lambda new: (new @ head[:-1] + head[-1]).argmax(1)


def _evidence(features, labels, parts):
    """P(a sample's client and label | class), counted on the surer half of each predicted class."""
    head = RidgeClassifier(ridge(features, labels).alpha_)
    scores = cross_val_predict(head, features, labels, cv=5, method="decision_function")
    scores = np.c_[-scores, scores] if scores.ndim == 1 else scores
    classes, predicted = scores.shape[1], scores.argmax(1)
    sureness = scores.max(1)
    owners = np.empty(len(labels), int)
    for client, part in enumerate(parts):
        owners[part] = client
    counts = np.zeros((len(parts), classes, classes))
    np.add.at(counts, (owners, labels, labels), SMOOTHING)
    for each in np.unique(predicted):
        sure = (predicted == each) & (sureness >= np.median(sureness[predicted == each]))
        np.add.at(counts, (owners[sure], labels[sure], each), 1)
    counts += SMOOTHING * counts.mean(2, keepdims=True)
    return (counts / counts.sum((0, 1)))[owners, labels]


def _fit(start, inputs, evidence, penalty):
    settings = {"jac": True, "method": "L-BFGS-B", "options": {"maxiter": 60}}
    fitted = minimize(_loss, start.ravel(), (inputs, evidence, penalty), **settings)
    return fitted.x.reshape(start.shape)


def _loss(head, inputs, evidence, penalty):
    """The penalised negative log-likelihood, and its gradient."""
    head = head.reshape(inputs.shape[1], -1)
    prior = softmax(inputs @ head, axis=1)
    joint = prior * evidence
    likelihood = joint.sum(1, keepdims=True)
    gradient = inputs.T @ (prior - joint / likelihood)
    gradient[:-1] += penalty * head[:-1]
    return penalty * np.square(head[:-1]).sum() / 2 - np.log(likelihood).sum(), gradient.ravel()


def cleanlab_audit(features, labels, plain):
    """Cleanlab's flags and suspicion scores, on five-fold logistic regression."""
    held_out = cross_val_predict(plain, features, labels, cv=5, method="predict_proba")
    flags = find_label_issues(labels, held_out, n_jobs=1)
    return flags, 1 - get_label_quality_scores(labels, held_out)
