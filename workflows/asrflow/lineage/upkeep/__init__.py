"""`gc` and `verify`: what they must know beyond the store, which is mostly about audio."""
