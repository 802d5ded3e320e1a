"""The toolkit for diagrams. A drawing names its parts and how they nest, and never a coordinate.

Each function returns a `Graphic` that knows its size, so the parts of a drawing cannot overlap.
`parts` has the things to draw, `layout` arranges them, and `drawing` adds the alt text.
docs/lessons.md lists the functions, and `plots/drawings/` has each lesson's drawings.
"""
