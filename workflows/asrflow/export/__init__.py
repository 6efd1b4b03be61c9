"""What an export holds besides the graph: client files, the Riva folder and the model card."""
