"""Cameras in, boxes out. It uses only the library's public API."""
