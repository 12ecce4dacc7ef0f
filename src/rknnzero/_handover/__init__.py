"""Giving memory to a context, and keeping the CPU's caches right around its use."""
