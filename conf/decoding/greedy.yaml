strategy: greedy
head: auto  # of a hybrid model: ctc or transducer; auto is its CTC head

# For beam_lm. Dev picks the best of a list, and goes past its ends; no LM at all is a candidate too.
lm_weight: [0.25, 0.5, 0.75, 1.0, 1.5, 2.0]
insertion_bonus: [0.0, 1.0, 2.0, 3.0]  # added for each token
beam_size: auto  # 16; where dev chooses the weights, 48 and 128 for as long as that helps
tuning_seconds: 1800  # of dev audio; the choice is then checked on all of dev

boost: null        # a file of phrases to favour: one a line, each with an optional tab and weight
boost_weight: auto # for the lines that have none; auto is 1, or less if that adds errors on dev
streaming: false   # chunk by chunk: through a cache-aware model's caches, or else in Riva's windows
lookahead_ms: null # one of those that a cache-aware model was trained for; null is its first
max_seconds: null  # score no more than this of dev, and of test

# For `transcribe`, and for rows of over 120 s in `evaluate`: a longer recording is cut in its
# pauses, and what is still longer than a chunk is decoded in chunks that overlap.
chunk_seconds: 30
overlap_seconds: 4
cut_at_pauses: true

batch_seconds: 60
workers: auto  # processes that search; auto is every usable core
device: auto
