"""Sending runs to Slurm, and following them there."""
