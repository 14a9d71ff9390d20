"""Captures what a function does to tensors, and does it again in C without running the function.

`recorder` watches one call, and `lowering` turns each of torch's operations into `instructions`, which
`program` optimises and runs. `branch` adds what the call did to Python's own state. `capture` decides for
each call between a program and the function itself.
"""
