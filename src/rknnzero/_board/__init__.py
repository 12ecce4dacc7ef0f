"""The real backend: librknnrt and the Linux kernel."""
