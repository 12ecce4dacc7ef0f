"""Matrix products on the NPU."""
