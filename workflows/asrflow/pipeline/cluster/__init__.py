"""Jobs that were queued in format 1 start from here."""
