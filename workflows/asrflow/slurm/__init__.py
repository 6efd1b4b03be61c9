"""Running on many devices and nodes, and under Slurm."""
