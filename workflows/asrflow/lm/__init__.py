"""N-gram language models as ARPA files, and the settings of decoding with them."""
