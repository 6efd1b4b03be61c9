# What NVIDIA's Conformer-CTC sizes share.
defaults:
  - auto
  - _self_

encoder:
  subsampling: striding
  subsampling_factor: 4
  subsampling_conv_channels: -1
  att_context_size: [-1, -1]
  xscaling: true
  conv_kernel_size: 31
  dropout: 0.1
  dropout_pre_encoder: 0.1
  dropout_att: 0.1
