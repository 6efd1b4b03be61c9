# @package _global_
# German from Common Voice, Multilingual LibriSpeech and VoxPopuli. Each is looked for by its
# layout, up to three folders below data_dir.
defaults:
  - override /text: de
  - override /tokenizer: spe_bpe
  - override /model: conformer_ctc_large

name: riva_german

corpus:
  train:
    - {path: "${data_dir}", format: commonvoice, name: commonvoice}
    - {path: "${data_dir}", format: mls, name: mls}
    - {path: "${data_dir}", format: voxpopuli, name: voxpopuli}
  dev: ${corpus.train}
  test: ${corpus.train}

text:
  alphabet: "abcdefghijklmnopqrstuvwxyzäöüß'"
  fold_accents: true

tokenizer:
  vocab_size: 1024
