"""What a finished run's model is used for: auditing labels and predicting."""
