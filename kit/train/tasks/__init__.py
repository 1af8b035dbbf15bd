"""What is particular to each task. A folder's task.py says how the commands reach it."""
