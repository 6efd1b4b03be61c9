"""Every command and its API method, beside the peers that do the same job."""
