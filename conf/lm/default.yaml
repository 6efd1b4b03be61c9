# Further text files, one sentence a line, each a path or {path: ..., weight: ...}. Each gets a model,
# as do the training transcripts, and these are mixed. With no weight given, dev sets the shares.
text: []
train_weight: null  # of the training transcripts; beside any weight, a missing one counts as 1
pool: false         # true: one model of all the text together, with no weights
arpa: null          # your own word-level ARPA file; with lm.text, it is mixed in

token_order: 6  # tokens.arpa, for NeMo's beam search
word_order: 4   # words.arpa, for Riva
# By order, the count up to which an n-gram is dropped; the last number holds for higher orders.
prune: auto

estimator: auto  # auto, builtin or lmplz
lmplz_from_characters: 200_000_000  # from this much text, `auto` takes lmplz from the PATH
