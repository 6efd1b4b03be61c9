paths: []           # the command's PATH arguments
min_duration: 1.0   # of a row, in seconds
max_duration: 20.0
min_score: auto     # the teacher's mean probability for a token; auto goes by the teacher
