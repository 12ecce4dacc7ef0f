"""Making test models. It runs in the toolkit's environment, which make_models.py describes."""
