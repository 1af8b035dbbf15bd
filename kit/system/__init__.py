"""What every room needs from the machine: errors, files, logging, processes and the GPU."""
