"""The layout of a repository that kmatrix has published to.

Images, records and cards each have a tag that never moves. A card is a `CellSummary` as it is
stored. The catalogue and the cells' own tags are derived from those, and can be made again.
"""
