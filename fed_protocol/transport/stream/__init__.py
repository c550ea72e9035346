"""The `stream` grid: each client dials a gRPC stream from inside one long Flower message."""
