"""GStreamer's RTSP server on the loopback address. Its arguments are a port, a clip of H.264 and a password."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from support.gstreamer import Gst, gi

gi.require_versions({"GstRtsp": "1.0", "GstRtspServer": "1.0"})

from gi.repository import GLib, GstRtsp, GstRtspServer  # noqa: E402

port, clip, password = sys.argv[1:]
server, factory = GstRtspServer.RTSPServer(address="127.0.0.1", service=port), GstRtspServer.RTSPMediaFactory()
factory.set_launch(f'( filesrc location="{clip}" ! qtdemux ! rtph264pay name=pay0 pt=96 )')
factory.set_protocols(GstRtsp.RTSPLowerTrans.TCP)  # for UDP it would listen on every address
rights = "viewer, media.factory.access=true, media.factory.construct=true"
factory.add_role_from_structure(Gst.Structure.new_from_string(rights))
token, guard = GstRtspServer.RTSPToken(), GstRtspServer.RTSPAuth()
token.set_string("media.factory.role", "viewer")
guard.set_supported_methods(GstRtsp.RTSPAuthMethod.DIGEST)
guard.add_digest("admin", password, token)
server.set_auth(guard)
server.get_mount_points().add_factory("/stream", factory)
server.attach(None)
print(server.get_bound_port(), flush=True)
GLib.MainLoop().run()
