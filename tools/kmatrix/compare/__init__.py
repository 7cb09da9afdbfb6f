"""`kmatrix compare`: verify two cells, images or Pythons, and find what differs.

`operands` works out what each argument names, and `results` verifies and times the two sides.
"""
