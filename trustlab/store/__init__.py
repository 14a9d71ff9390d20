"""The sweep's folder, which is the record, and its MLflow mirror.

`sweep.Sweep` is the way in. Under it, `files` reaches a disk or S3 and `formats` versions each document.
"""
