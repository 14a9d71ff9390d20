"""What Linux offers an unprivileged process: overlays in a namespace, Landlock, and inotify.

Run as a program, this file confines itself by a plan and then becomes the user's. So it imports little.
"""

import ctypes
import json
import os
import signal
import stat
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

READ, WRITTEN, OVERFLOW, IS_FOLDER = 0x1 | 0x10, 0x2 | 0x80 | 0x100, 0x4000, 0x40000000
"""Events of inotify: accessed or closed unchanged; modified, moved here or created."""

_NEW_MOUNTS, _NEW_USER = 0x20000, 0x10000000
_BIND, _RECURSIVE, _SLAVE = 0x1000, 0x4000, 0x80000
_MOUNT_SETATTR, _CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 442, 444, 445, 446
"""System calls, which have these numbers on every architecture."""
_WRITE_FILE, _CHANGE_FOLDER, _REFER, _TRUNCATE = 0x2, 0x1FF0, 0x2000, 0x4000
_NO_NEW_PRIVILEGES = 38

confined = False
"""Whether this process has forbidden itself writes, and with that, mounts."""
_libc = ctypes.CDLL(None, use_errno=True)


def _call(name: str, *arguments: "Any") -> int:
    if sys.platform != "linux":
        raise OSError(f"{sys.platform} has no {name}")
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    if (result := int(getattr(_libc, name)(*words))) < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result


def notifier() -> int:
    return _call("inotify_init1", os.O_CLOEXEC | os.O_NONBLOCK)


def watch(descriptor: int, folders: "Iterable[str]") -> list[int]:
    """The number by which events will name each folder, or -1 where it isn't there."""
    numbers = []
    for folder in folders:
        try:
            numbers.append(_call("inotify_add_watch", descriptor, os.fsencode(folder), READ | WRITTEN))
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            numbers.append(-1)
    return numbers


def landlock_version() -> int:
    try:
        return _call("syscall", _CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def forbid_writes(protected: "Iterable[str]", allowed: "Iterable[str]") -> None:
    """For this thread and all that it starts, for good.

    Landlock can only allow. So all that lies beside the way to these paths is allowed, and nothing new can be
    made directly in a folder on that way.
    """
    global confined
    confined = True
    version, forbidden = landlock_version(), set(protected)
    on_files = _WRITE_FILE | _TRUNCATE * (version >= 3)
    on_folders = on_files | _CHANGE_FOLDER | _REFER * (version >= 2)
    above = {
        "/".join(path.split("/")[:n]) or "/" for path in forbidden for n in range(1, path.count("/") + 1)
    }
    above = {
        each for each in above if not any(f"{each}/".startswith(f"{path}/") for path in forbidden & above)
    }
    beside = {
        os.path.join(each, name) for each in above if os.access(each, os.R_OK) for name in os.listdir(each)
    }
    rules = _call("syscall", _CREATE_RULESET, ctypes.byref(ctypes.c_uint64(on_folders)), 8, 0)
    for path in (*beside - above - forbidden, *map(os.path.realpath, allowed), *["/"] * (not forbidden)):
        try:
            opened = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            continue
        if not stat.S_ISLNK(mode := os.fstat(opened).st_mode):
            rights = on_folders if stat.S_ISDIR(mode) else on_files
            rule = rights.to_bytes(8, sys.byteorder) + opened.to_bytes(4, sys.byteorder)
            _call("syscall", _ADD_RULE, rules, 1, rule, 0)
        os.close(opened)
    _call("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    _call("syscall", _RESTRICT_SELF, rules, 0)
    os.close(rules)


def _enter_namespace() -> None:
    """Root needs no user namespace, and would lose its rights over others' files in one."""
    user, group = os.geteuid(), os.getegid()
    try:
        _call("unshare", _NEW_MOUNTS)
    except PermissionError:
        _call("unshare", _NEW_USER | _NEW_MOUNTS)
        for name, text in (
            ("setgroups", "deny"),
            ("uid_map", f"{user} {user} 1"),
            ("gid_map", f"{group} {group} 1"),
        ):
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    _call("mount", None, b"/", None, _RECURSIVE | _SLAVE, None)


def _mount(steps: "list[list[str]]") -> None:
    """Each step is a kind, a target and its sources, as those are before the first step."""
    paths = {path for step in steps for path in step[2:]}
    opened = {path: f"/proc/self/fd/{os.open(path, os.O_PATH)}" for path in paths}
    for kind, target, *named in steps:
        place, sources = os.fsencode(target), [opened[each] for each in named]
        if kind == "overlay":
            upper, work, *lower = sources
            # Unless it is volatile, the end of each run waits for the whole disk to be flushed.
            options = f"volatile,userxattr,upperdir={upper},workdir={work},lowerdir={':'.join(lower)}"
            _call("mount", b"overlay", place, b"overlay", 0, options.encode())
            for folder in ("work", "work/incompat", "work/incompat/volatile"):
                os.chmod(f"{work}/{folder}", 0o700)  # Or its owner could not delete it.
            continue
        if not os.path.lexists(target):
            os.makedirs(target)
        _call("mount", os.fsencode(sources[0]), place, None, _BIND | _RECURSIVE, None)
        if kind == "read-only":
            _call("syscall", _MOUNT_SETATTR, -100, place, 0x8000, (ctypes.c_uint64 * 4)(1), 32)


def _main(plan_file: str, answer: int, words: list[str]) -> None:
    """Answers with the numbers of its watches, and then with an error unless the program starts."""
    os.set_inheritable(answer, False)
    with open(plan_file) as file:
        plan = json.load(file)
    with open(answer, "w") as file:
        try:
            if plan["mounts"]:
                _enter_namespace()
                for steps in plan["mounts"]:
                    _mount(steps)
            if plan["protected"]:
                forbid_writes(plan["protected"], plan["allowed"])
            os.chdir(plan["cwd"])
            numbers = None
            if plan["notifier"] is not None:
                os.set_inheritable(plan["notifier"], False)
                try:
                    numbers = watch(plan["notifier"], plan["watched"])
                except OSError:  # The system allows no more watches.
                    numbers = None
            print(json.dumps(numbers), file=file, flush=True)
            for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these.
                signal.signal(number, signal.SIG_DFL)
            if words:
                os.execvp(words[0], words)
        except OSError as error:
            print(json.dumps(str(error)), file=file)


if __name__ == "__main__":
    _main(sys.argv[1], int(sys.argv[2]), sys.argv[3:])
