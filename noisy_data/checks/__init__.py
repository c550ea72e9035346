"""What is wrong with stored data, said before anyone trains on it. `running` runs them all."""
