# @package _global_
# Train a model that Riva is documented to take: `auto` keeps to NVIDIA's published architectures.
model:
  published_only: true
