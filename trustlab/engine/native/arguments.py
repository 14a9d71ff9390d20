from trustlab.engine.native.kernels import Adam, Hyper, Samples  # noqa: F401  # FORWARD
