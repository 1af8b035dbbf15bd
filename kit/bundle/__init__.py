"""The offline bundle for Kaggle: its wheels, models and notebook, and a rehearsal of its run."""
