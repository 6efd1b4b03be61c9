# Each is a path, {path, format, name, weight, audio_root, encoding, tiers, text}, {ref: REF},
# or a list. With none of the three, the demo is used. With no dev set, one is cut from train.
train: null
dev: null
test: null

check: full              # full decodes every file; header reads a few blocks, for slow storage
duration_tolerance: 0.1  # seconds by which a stated duration or segment may overshoot its file
max_bad_fraction: 0.05   # more broken rows than this in one source stop the run
allow_commands: false    # run the shell commands in Kaldi and Lhotse files

# Filters, for training data only. null turns a limit off.
min_duration: 0.1
max_duration: 20.0
min_chars_per_second: null
max_chars_per_second: 30.0
drop_duplicates: true

# The size of a dev set that is cut from train.
dev_fraction: 0.05
dev_max_hours: 5.0
# With no test set, a fraction above 0 cuts one from train in the same way.
test_fraction: 0.0
test_max_hours: 5.0

workers: auto            # processes that check and convert audio; auto is every usable core
