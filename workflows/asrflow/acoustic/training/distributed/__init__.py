"""Starting the ranks of a job, and what each knows of the others."""
