"""Follow each object through a video, and draw its trail. It needs `pip install supervision trackers`.

python track.py shapes.rknn clip.mp4 tracked.jpg
"""

import sys

import cv2
import supervision as sv
from trackers import ByteTrackTracker

from rknnzero import vision


def track(model, source):
    """Yields each frame's tracked boxes, and its picture in BGR with them drawn in."""
    tracker, boxes, labels, trails = ByteTrackTracker(), sv.BoxAnnotator(), sv.LabelAnnotator(), sv.TraceAnnotator()
    with vision.Detector(model) as detector:
        for result in detector.watch(source):
            tracked = tracker.update(result.detections.to_supervision())
            picture = trails.annotate(result.frame.to_array("bgr"), tracked[tracked.tracker_id >= 0])
            yield tracked, labels.annotate(boxes.annotate(picture, tracked), tracked)


if __name__ == "__main__":
    model, source, last_picture = sys.argv[1:]
    for tracked, picture in track(model, source):
        print(tracked.tracker_id, tracked.class_id)
        cv2.imwrite(last_picture, picture)
