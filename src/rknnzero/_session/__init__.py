"""A loaded model, from its file to its runs."""
