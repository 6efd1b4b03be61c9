opset: 17            # up to 18 gives IR version 8, which older Riva servers need
tolerance: 0.01      # the largest difference in a log-probability between ONNX and PyTorch
check_rows: 200      # dev rows to compare them on

language_code: auto  # what Riva's clients ask for; auto follows text.language
decoder: auto        # flashlight where there is a word LM, else greedy
word_arpa: null      # your own word-level ARPA file, in place of the lm stage's
flashlight:          # NVIDIA's values for its English Conformer-CTC
  lm_weight: 0.8
  word_insertion_score: 1.0
  beam_size: 32
