"""The metrics that a user's own code reports: a script, a function, or a run whose logs are imported.

`stdout`, `files` and `trackers` turn what the code prints, writes and logs into reports. `history` makes
curves of those over a run's attempts, `sources` tells apart where they came from, and `results` scores them.
"""
