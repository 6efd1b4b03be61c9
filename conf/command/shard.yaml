# @package _global_
# What `asrflow shard` changes.
shard:
  enabled: true
