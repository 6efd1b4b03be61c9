# NVIDIA's FastConformer-CTC Large, 115M parameters.
defaults:
  - _published
  - _self_

size: fastconformer_ctc_large
encoder:
  n_layers: 18
  d_model: 512
  n_heads: 8
  subsampling: dw_striding
  subsampling_factor: 8
  subsampling_conv_channels: 256
  conv_kernel_size: 9
