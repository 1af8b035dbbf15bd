"""Figures, intervals and plots, from out-of-fold scores or from a run's results."""
