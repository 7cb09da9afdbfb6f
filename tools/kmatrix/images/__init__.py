"""Turn a cell into an image: its root, its base, and then each library's wheel.

`resolved`, `layers` and `library_layers` describe that image as a list of layers, without building
anything. Two consumers share the list: `bases` and `cell` build it on the Docker daemon, and
`bake_context` writes it out for `docker buildx bake`. What runs inside a build is in docker/.
"""
