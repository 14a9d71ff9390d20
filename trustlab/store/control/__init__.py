"""How other processes meet a sweep's driver: its lock, requests to it, and its status."""
