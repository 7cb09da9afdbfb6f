"""The compatibility grid: which pin works on which base, and with which engine.

`model`, `engines`, `details` and `speeds` work out what to show. `terminal`, `markdown`, `junit`,
`document` (JSON) and `site` (HTML) each render it in one format.
"""
