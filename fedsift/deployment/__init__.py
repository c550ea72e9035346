"""Real deployments: each party's folder, the processes that serve it, and runs on them."""
