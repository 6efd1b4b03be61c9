"""The stage graph, and the way from a composed config to typed settings."""
