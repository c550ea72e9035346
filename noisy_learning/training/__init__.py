"""Local training: the learner, flat weights, optimizers, devices and seeds."""
