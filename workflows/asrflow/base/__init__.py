"""What every other folder may use: errors, typed settings, the terminal and safe writes."""
