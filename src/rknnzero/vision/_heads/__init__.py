"""How each family of detectors lays out its boxes. A new family is a file here, and a line in `choice`."""
