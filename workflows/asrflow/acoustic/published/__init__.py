"""Published models: fetching them, and turning NVIDIA's into `.nemo` files at the door."""
