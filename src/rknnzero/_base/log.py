"""The library's log."""


def log_warning(message: str, *args: object) -> None:
    import logging  # only now: it would be a tenth of the time of `import rknnzero`

    logging.getLogger("rknnzero").warning(message, *args, stacklevel=2)


def log_exception(message: str, *args: object) -> None:
    """With the traceback of the exception that is being handled."""
    import logging

    logging.getLogger("rknnzero").exception(message, *args, stacklevel=2)
