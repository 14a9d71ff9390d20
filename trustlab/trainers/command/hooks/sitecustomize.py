"""Runs at the start of a swept Python program, and installs each hook whose variable is set."""

import os
import sys

HOOKS = {"TRUSTLAB_LOGGED": "tracking", "TRUSTLAB_PARSERS": "parsers"}

if __name__ == "sitecustomize":
    if sys.version_info < (3, 8):  # noqa: UP036  The hooks can't run there, so nothing would stop a probe.
        if "TRUSTLAB_PROBE" in os.environ:
            os._exit(0)
        HOOKS.clear()
    elif "TRUSTLAB_READS" in os.environ:
        __import__("trustlab_reads").install()
    for _variable, _module in HOOKS.items():
        if _variable in os.environ:
            __import__("trustlab_hooks." + _module, fromlist=["install"]).install()
    # The environment's own sitecustomize, which this one has shadowed, runs too.
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    _this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError:
        sys.modules[__name__] = _this
