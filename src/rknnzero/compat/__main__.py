"""usage: python -m rknnzero.compat [--replace-toolkit] (SCRIPT | -m MODULE | -c CODE) [ARGUMENT ...]

Run a Python program with the drop-ins in place of rknnlite.api and rknn.api, also in the processes that it starts.
Where the vendor's toolkit is installed, rknn.api is left to it unless --replace-toolkit is given.
"""

import os
import sys


def main(arguments: list[str]) -> int:
    replaces = arguments[:1] == ["--replace-toolkit"]
    arguments = arguments[replaces:]
    if not arguments or arguments[0] in ("-h", "--help"):
        print(__doc__, end="", file=sys.stdout if arguments else sys.stderr)
        return 0 if arguments else 2
    names = ["lite", "over_toolkit" if replaces else "toolkit"]
    folders = [os.path.join(os.path.dirname(os.path.abspath(__file__)), "_path", name) for name in names]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*folders, os.environ.get("PYTHONPATH")]))
    os.execv(sys.executable, [sys.executable, *arguments])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
