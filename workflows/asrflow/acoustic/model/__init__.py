"""NeMo's model classes: building, restoring and saving them."""
