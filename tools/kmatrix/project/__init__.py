"""A matrix with its lock and this machine's results, read with no network and no daemon."""
