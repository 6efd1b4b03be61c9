dir: null      # adopt this tokenizer folder, or the tokenizer of this .nemo file, and build none
from_parent: auto  # with init_from: keep, extend or replace the parent's tokenizer
data_file: []  # plain text to learn from beside the training transcripts, one sentence a line

vocab_size: auto
lower_case: false         # fold case in the tokenizer too; text.lower_case has usually done it
character_coverage: auto  # 1.0, or 0.9995 for an alphabet of over 1,000 characters
sample_size: null         # learn from this many sentences, drawn at random
sample_seed: 0
workers: auto             # processes that count words

# SentencePiece only
train_extremely_large_corpus: false
max_sentencepiece_length: null  # characters; null is SentencePiece's own limit, 16
bos: false
eos: false
pad: false
user_defined_symbols: []
control_symbols: []
byte_fallback: false
split_digits: false
split_by_unicode_script: true
remove_extra_whitespaces: false
