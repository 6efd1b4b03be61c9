# NVIDIA's Conformer-CTC Large, 121M parameters.
defaults:
  - _published
  - _self_

size: conformer_ctc_large
encoder:
  n_layers: 18
  d_model: 512
  n_heads: 8
