language: null            # a code such as de or pt-BR
unicode_form: NFC
lower_case: true
remove_punctuation: true  # apostrophes inside words stay
keep_characters: ""       # punctuation that stays too, such as "-"
replacements: []          # [old, new] pairs, applied in order to the text as written
regex_replacements: []    # [pattern, new] pairs, applied after those
numbers_to_words: auto    # auto: where `language` is one that num2words knows
remove_cjk_spaces: false  # spaces next to Chinese and Japanese characters
alphabet: null            # training rows with other characters are left out
fold_accents: false       # é becomes e where the alphabet has e and lacks é
