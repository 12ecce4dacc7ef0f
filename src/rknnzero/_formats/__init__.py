"""Model files, recordings and the records in them. Nothing here needs a runtime."""
