"""Sources, partitions, noise and scene folders."""
