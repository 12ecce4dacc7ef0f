"""`Detector.watch`: many sources through one pool. Only the thread that loops over the results decides anything."""
