"""FedSGD: each optimizer step pools the gradients of a few clients."""
