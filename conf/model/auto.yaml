# Names below `model.` are NeMo's. An `auto` under `encoder` takes the value of the size that
# suits the corpus; the other files of this folder are those sizes.
size: auto
published_only: false  # hold `auto` to NVIDIA's published architectures
head: auto  # ctc or transducer; a transducer parent keeps its own if it keeps its tokenizer

preprocessor:
  features: 80
  normalize: per_feature
  dither: 1.0e-5

encoder:
  n_layers: auto
  d_model: auto
  n_heads: auto
  ff_expansion_factor: 4
  subsampling: auto
  subsampling_factor: auto
  subsampling_conv_channels: auto
  self_attention_model: rel_pos
  att_context_size: auto  # frames to the left and right; a list of pairs trains each in turn
  att_context_style: regular  # this and the next two are set by experiment=streaming
  causal_downsampling: false
  conv_context_size: null
  xscaling: auto
  untie_biases: true
  conv_kernel_size: auto
  conv_norm_type: batch_norm
  dropout: auto
  dropout_pre_encoder: auto
  dropout_emb: 0.0
  dropout_att: auto

spec_augment:
  freq_masks: auto
  freq_width: auto
  time_masks: auto
  time_width: 0.05

optim:
  name: auto  # adamw, or muon: AdamW with Muon's steps for the encoder's matrices
  lr: auto  # the real peak rate, with either schedule
  betas: [0.9, 0.98]
  weight_decay: auto
  sched:
    name: CosineAnnealing
    warmup_steps: auto
    min_lr: 1.0e-6
