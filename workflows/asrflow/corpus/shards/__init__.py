"""The training audio in a few large tar files."""
