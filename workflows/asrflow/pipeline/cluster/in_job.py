"""The two functions that a format 1 job's pickle names."""

from asrflow.slurm.in_job import prepare, train

__all__ = ["prepare", "train"]
