# @package _global_
# A cache-aware streaming model: it sees nothing past the end of the chunk that a frame is in.
model:
  head: ctc
  preprocessor:
    normalize: NA  # a row's mean is not known until the row has ended
  encoder:
    att_context_style: chunked_limited
    causal_downsampling: true
    conv_context_size: causal

trainer:
  feature_mean: -10.0

augment:
  gain_db: [-15, 10]  # nothing evens the level out

decoding:
  streaming: true
