"""Spelling numbers out. Imported at the first digit, since its libraries load slowly."""
