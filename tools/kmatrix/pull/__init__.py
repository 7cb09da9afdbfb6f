"""`pull`: the published image that suits a machine best."""
