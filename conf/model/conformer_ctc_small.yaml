# NVIDIA's Conformer-CTC Small, 13M parameters.
defaults:
  - _published
  - _self_

size: conformer_ctc_small
encoder:
  n_layers: 16
  d_model: 176
  n_heads: 4
