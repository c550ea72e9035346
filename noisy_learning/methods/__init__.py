"""One noisy-label method a file. To add one: a `Method`, and a line in `METHODS`."""

METHODS = {
    "ce": "noisy_learning.methods.ce:CrossEntropy",
    "gce": "noisy_learning.methods.gce:GeneralizedCrossEntropy",
}
