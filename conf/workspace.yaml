# Stands in for the file of this name that `asrflow init` writes: a workspace's own defaults.
