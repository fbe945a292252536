"""The worker process: answers pickled requests from its parent on the standard streams."""

from __future__ import annotations

import faulthandler
import gc
import os
import pickle
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from ..._errors import TargetUnavailable
from ..catalogue import Spec, start_backend
from .execution import execute, script_for


def serve() -> None:
    # Whatever the target prints or reads must stay out of the conversation.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    faulthandler.enable(all_threads=False)
    _disable_core_dumps()
    warnings.simplefilter("ignore")
    np.seterr(all="ignore")

    def reply(value: Any) -> None:
        replies.write(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))
        replies.flush()

    spec: Spec
    spec, folder, search_path = pickle.load(requests)
    Path(folder).mkdir(exist_ok=True)
    sys.path[:0] = [str(Path.cwd()), *(entry for entry in search_path if entry not in sys.path)]
    try:
        backend = start_backend(spec)
        reply((backend.describe(), backend.arithmetic, list(sys.modules)))
    except Exception as error:
        reply(str(error) if isinstance(error, TargetUnavailable) else f"{type(error).__name__}: {error}")
        return

    # Otherwise every full collection would walk all that was imported.
    gc.freeze()
    while True:
        try:
            kind, trial, seconds = pickle.load(requests)
        except EOFError:
            backend.shut_down()
            sys.stderr.flush()
            os._exit(0)  # Some drivers hang or crash in their exit handlers.
        # This ends a hang even if the parent is gone, and logs where it was.
        faulthandler.dump_traceback_later(seconds, exit=True)
        answer = execute(backend, trial, Path(folder)) if kind == "run" else script_for(backend, trial)
        faulthandler.cancel_dump_traceback_later()
        reply(answer)


def _disable_core_dumps() -> None:
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
