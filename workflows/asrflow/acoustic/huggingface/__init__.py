"""Whisper and CTC models of Hugging Face's `transformers`, for inference only."""
