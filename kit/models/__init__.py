"""The ensemble: its file, the runners that score its members, and the vote."""
