text: []  # further text files, one sentence a line, beside the training transcripts

token_order: 6  # tokens.arpa, for NeMo's beam search
word_order: 4   # words.arpa, for Riva
# By order, the count up to which an n-gram is dropped; the last number holds for higher orders.
prune: auto

estimator: auto  # auto, builtin or lmplz
lmplz_from_characters: 200_000_000  # from this much text, `auto` takes lmplz from the PATH
