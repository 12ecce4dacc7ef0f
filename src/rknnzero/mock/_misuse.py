"""The ways in which a call can end badly."""

from .._errors import InputError, StateError


class Refused(Exception):
    """The real runtime returns this error code. The function table turns it into the call's result."""

    def __init__(self, code: int) -> None:
        super().__init__(code)
        self.code = code


_ON_A_BOARD = " On a board this crashes or gives wrong numbers, with no error."


def bad_argument(message: str) -> InputError:
    return InputError(message + _ON_A_BOARD)


def bad_state(message: str) -> StateError:
    return StateError(message + _ON_A_BOARD)
