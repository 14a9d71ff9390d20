"""What a worker of the embedded Ray imports as it starts, before it is a trial."""

import gc
from importlib import import_module

gc.disable()  # Imports make little garbage, and searching for it takes a fifth of their time.
try:
    import_module("trustlab.sweep.worker.trial")
    import_module("trustlab.plugin").installed()
finally:
    gc.freeze()
    gc.enable()
