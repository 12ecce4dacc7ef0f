"""What a tensor's bytes mean. Only NumPy works here: there is no context and no buffer."""
