# @package _global_
# What `asrflow run` changes. A workspace, an experiment or an override can choose otherwise.
defaults:
  - override /decoding: beam_lm
