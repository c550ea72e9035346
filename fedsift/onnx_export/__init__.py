"""A run's model as one ONNX file, from raw samples to probabilities, with a model card."""
