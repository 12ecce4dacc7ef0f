"""What `find_spec("rknnlite.api")` finds where it imports the package itself, since it then looks only on disk."""
