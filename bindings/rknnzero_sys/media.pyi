from typing import Any

# The structs of V4L2, RGA and FFmpeg. They get their fields at run time.
ffi: Any
