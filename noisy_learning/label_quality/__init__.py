"""Which labels are probably wrong, and how far a model can tell."""
