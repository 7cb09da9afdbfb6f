"""Compare two cells, images, Pythons or saved results."""
