"""Reading users' text, tables and audio, and the rows of a merged manifest."""
