"""Read a matrix, its lock and this machine's results, with no network and no daemon."""
