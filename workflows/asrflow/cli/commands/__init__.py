"""One module a command, each with `add_arguments(parser)` and `execute(arguments) -> Outcome`."""
