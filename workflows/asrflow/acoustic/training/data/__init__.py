"""From a merged manifest to the batch of each step."""
