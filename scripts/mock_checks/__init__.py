"""The opt-in comparisons of the mock with real runtimes. See docs/mock.md."""
