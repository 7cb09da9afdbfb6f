"""A stand-in for GitHub, on which the tests run this repository's workflows."""
