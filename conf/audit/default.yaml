paths: []        # the command's PATH arguments; with none, the model's own training rows
min_score: auto  # of the text's fit to the audio, from 0 to 1; auto goes by the other rows' scores
corrections: []  # files of rows with their right text, as the page saves them
page_rows: 50    # the worst rows, which audit.html lists with their audio
