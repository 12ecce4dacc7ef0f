"""Each question gets a process of its own, so that a crash or a hang is an answer too."""

import json
import os
import signal
import tempfile

import rknnzero as rz

from .._child import run_in_child
from ._network import Bench, WrongNumbersError
from ._questions import QUESTIONS

_TIMEOUT = 180


def ask(key: str, soc: str, backend: str) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
        code = run_in_child(answer, [key, soc, backend, folder], log, _TIMEOUT)
        log.seek(max(0, log.seek(0, os.SEEK_END) - 2000))
        printed = log.read().decode(errors="replace").replace(os.path.expanduser("~") + os.sep, "~" + os.sep)
        if code == 0:
            with open(os.path.join(folder, "answer")) as file:
                verdict, detail = json.load(file)
        elif code is None:
            verdict, detail = "hung", f"no answer in {_TIMEOUT} s"
        else:
            verdict, detail = "crashed", (signal.strsignal(-code) if code < 0 else None) or f"exit status {code}"
    return {"id": key, "question": QUESTIONS[key].__doc__ or key, "verdict": verdict, "detail": detail, "log": printed}


def answer(key: str, soc: str, backend: str, folder: str) -> None:
    try:
        note = QUESTIONS[key](Bench(soc, backend, folder))
        result = ("right", "") if note is None else ("noted", note)
    except WrongNumbersError as error:
        result = ("wrong", str(error))
    except (rz.UnsupportedError, rz.AllocationError) as error:
        result = ("not available", str(error))
    except rz.Error as error:
        result = ("failed", str(error))
    with open(os.path.join(folder, "answer"), "w") as file:
        json.dump(result, file)
