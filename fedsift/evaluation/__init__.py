"""Is a run's model good for one client, and did joining help?"""
