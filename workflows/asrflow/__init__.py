"""Train NeMo Conformer-CTC models from transcribed audio, with a record of what made every file."""
