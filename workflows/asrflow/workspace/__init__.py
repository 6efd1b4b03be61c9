"""What concerns a workspace or a machine as a whole: setting up, checking, and reports."""
