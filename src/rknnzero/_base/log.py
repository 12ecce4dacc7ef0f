"""The library's log."""


def log_warning(message: str, *args: object) -> None:
    import logging  # only now: it would be a tenth of the time of `import rknnzero`

    logging.getLogger("rknnzero").warning(message, *args, stacklevel=2)
