"""`--on simulation`: a real `flwr run` on Ray, with its traps hidden."""
