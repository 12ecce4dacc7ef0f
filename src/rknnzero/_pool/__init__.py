"""Several contexts of one model, on threads of their own."""
