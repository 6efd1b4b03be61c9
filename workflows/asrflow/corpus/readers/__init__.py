"""One module a kind of source, each yielding `RawRow`s."""
