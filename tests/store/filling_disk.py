"""Runs a command once for each of its writes, and lets the disk fill at that write.

It takes a folder, a folder for copies of that, a seed, a stride through the writes, and the command's words. Each copy
is left as the command left it, the last as a command that was not hindered. It prints each exit status and error output.
"""

import errno
import itertools
import json
import os
import random
import resource
import shutil
import sys
import threading

# The forks share these imports.
import difftest._cluster
import difftest._merge
import difftest._record
import difftest._report.html
import difftest._run.reruns  # noqa: F401
from difftest._cli.main import main


def fill_at(number, room, filled):
    """A file that is opened to write takes only `room` more bytes, as the kernel then refuses them. A rename fails."""
    writes, folder, lock = itertools.count(), os.getcwd(), threading.Lock()

    def hook(event, arguments):
        is_write = (
            event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR) and not isinstance(arguments[0], int)
        )
        # filelock opens the folder itself to probe it, and writes nothing.
        is_write = is_write and not os.path.isdir(arguments[0])
        if (is_write or event == "os.rename") and os.path.abspath(arguments[0]).startswith(folder):
            with lock:
                if next(writes) != number:
                    return
            os.write(filled, b"x")
            if not is_write:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            size = os.path.getsize(arguments[0]) if os.path.exists(arguments[0]) else 0
            resource.setrlimit(resource.RLIMIT_FSIZE, (size + room, size + room))

    sys.addaudithook(hook)


if __name__ == "__main__":
    original, copies, seed, stride, *words = sys.argv[1:]
    rng, endings = random.Random(int(seed)), []
    for number in itertools.count(rng.randrange(int(stride)), int(stride)):
        (errors, own_errors), (filled, own_filled) = os.pipe(), os.pipe()
        room = rng.randrange(40)
        copy = shutil.copytree(original, f"{copies}/{len(endings)}", symlinks=True)
        if not (child := os.fork()):
            os.chdir(copy)
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            os.dup2(own_errors, 2)
            sys.argv = ["difftest", *words]
            fill_at(number, room, own_filled)
            main()
        for descriptor in (own_errors, own_filled):
            os.close(descriptor)
        with open(errors) as file:
            text = file.read()
        endings.append([os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), text])
        with open(filled, "rb") as file:
            if not file.read():
                break
    print(json.dumps(endings))
