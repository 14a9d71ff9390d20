import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from trustlab.engine.native import library
from trustlab.errors import InputError


@pytest.fixture
def source(tmp_path, monkeypatch):
    """A C file, and an empty cache whose path holds a space."""
    monkeypatch.setenv("TRUSTLAB_CACHE", str(tmp_path / "a cache"))
    file = tmp_path / "answer.c"
    file.write_text("int answer(void) { return 42; }")
    return file


@pytest.fixture
def forgetful():
    library.load.cache_clear()
    library.available.cache_clear()
    yield
    library.available.cache_clear()


def test_processes_that_start_together_compile_once(source, tmp_path, monkeypatch):
    calls, wrapper = tmp_path / "calls", tmp_path / "logging-cc"
    wrapper.write_text(
        f'#!/bin/sh\necho "$@" >> "{calls}"\nsleep 0.3\nexec {os.environ.get("CC", "cc")} "$@"\n'
    )
    wrapper.chmod(0o755)
    monkeypatch.setenv("CC", str(wrapper))
    script = f"from trustlab.engine.native.library import Path, build; build(Path({str(source)!r}))"
    processes = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert library.build(source).exists()
    assert calls.read_text().count("-shared") == 1


def test_a_library_is_found_by_its_source_and_flags_not_by_its_path(source, tmp_path, monkeypatch):
    first = library.build(source)
    (tmp_path / "copy").mkdir()
    assert library.build(Path(shutil.copy(source, tmp_path / "copy"))) == first
    source.write_text("int answer(void) { return 43; }")
    second = library.build(source)
    monkeypatch.setenv("CC", os.environ.get("CC", "cc") + " -O1")
    assert len({first, second, library.build(source)}) == 3


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false"])
def test_without_a_working_compiler_the_kernels_are_unavailable_and_say_why(forgetful, monkeypatch, compiler):
    monkeypatch.setenv("CC", compiler)
    assert not library.available()
    with pytest.raises(InputError, match=f'(?s)"{compiler}" failed.*update: torch'):
        library.load()


def test_a_failed_compilation_shows_the_cause_and_leaves_no_library(source, tmp_path):
    source.write_text("#error deliberately")
    with pytest.raises(InputError, match="deliberately"):
        library.build(source)
    assert not list(tmp_path.rglob("*.so"))
