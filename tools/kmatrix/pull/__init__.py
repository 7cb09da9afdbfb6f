"""Choose the published image that suits a machine best, and pull it."""
