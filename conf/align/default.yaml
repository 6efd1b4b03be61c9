paths: []           # the command's PATH arguments
min_duration: 1.0   # of a row, in seconds
max_duration: 20.0
min_score: 0.65     # of the text's fit to the audio, from 0 to 1
