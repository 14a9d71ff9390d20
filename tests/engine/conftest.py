import os
import platform

import pytest

from trustlab.engine.native import library

BUILDS = {"native": "", "avx2": "-mno-avx512f", "baseline": "-march=x86-64"}


@pytest.fixture(scope="module", params=BUILDS)
def build(request):
    """Runs a test on the kernels as compiled for this processor and for each older one that it can run."""
    own = library.instructions()
    if request.param != "native" and (platform.machine() != "x86_64" or own in (request.param, "baseline")):
        pytest.skip(f"this processor's own build is {own}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CC", f"{os.environ.get('CC', 'cc')} {BUILDS[request.param]}".strip())
        library.load.cache_clear()
        assert library.instructions() == (own if request.param == "native" else request.param)
        yield request.param
    library.load.cache_clear()
