opset: 17            # up to 18 gives IR version 8, which older Riva servers need
tolerance: 0.01      # the largest difference in a log-probability between ONNX and PyTorch
check_rows: 200      # dev rows to compare them on
int8: true           # also write the graphs with 8-bit weights

language_code: auto  # what Riva's clients ask for; auto follows text.language
decoder: auto        # flashlight where there is a word LM, else greedy
flashlight:          # auto: as `decoding=riva` tunes it on dev
  lm_weight: auto
  word_insertion_score: auto
  beam_size: auto
precision: auto      # in Riva: fp16, or fp32 where the activations overflow fp16
written_form: auto   # grammars for digits, if asrflow[written] is installed and has the language

streaming_seconds: 60  # of dev and of test, for the card's streaming scores; 0 leaves them out
