"""The Ray that a sweep runs on: starting or joining it, its resources, and submitting jobs to it."""
