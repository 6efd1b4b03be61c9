language: null            # a code such as de or pt-BR
unicode_form: NFC
unify_letters: true       # one encoding for each letter: ligatures, widths, and by `language` more
lower_case: auto          # true, unless the model in init_from and the corpus both have capitals
lower_all_caps: false     # where case stays, lower a transcript that is all in capitals
remove_punctuation: auto  # true, but for the marks that both have; apostrophes inside words stay
keep_characters: ""       # punctuation that stays too, such as "-"
remove_tags: true         # [noise], <unk>; not those whose brackets are in keep_characters
replacements: []          # [old, new] pairs, applied in order to the text as written
regex_replacements: []    # [pattern, new] pairs, applied after those
numbers_to_words: auto    # auto: where the numbers of `language` can be spelt
preset_replacements: []   # a preset's own rules, applied after yours and after the numbers
preset_regex_replacements: []
remove_cjk_spaces: false  # spaces next to Chinese and Japanese characters
alphabet: null            # training rows with other characters are left out
fold_accents: false       # é becomes e where the alphabet has e and lacks é
