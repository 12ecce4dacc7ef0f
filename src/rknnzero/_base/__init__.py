"""What every layer uses: locks, the handling of Ctrl-C and exit, and checks of arguments."""
