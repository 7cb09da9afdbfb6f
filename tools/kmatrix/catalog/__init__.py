"""The layout of a repository that kmatrix has published to."""
