"""Write the clips that check_decoder.py reads into the folder given."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from support import videos

folder, small = Path(sys.argv[1]), (320, 240)
videos.write(folder / "1080p.mp4", 40, size=(1920, 1080))
videos.write(folder / "small.mp4", 40, size=small)
videos.write(folder / "long.mp4", 80, size=small, gop=80)
videos.write(folder / "hevc.mp4", size=small, codec="libx265")
videos.write(folder / "ten_bits.mp4", size=small, pixels="yuv420p10le")
videos.write(folder / "lossless.mkv", size=small, codec="ffv1")
videos.copy_of(folder / "small.mp4", folder / "phone.mp4", matrix=(-90, False))
(folder / "two_sizes.ts").write_bytes(videos.transport_stream(size=small) + videos.transport_stream(size=(640, 360)))
