"""The span attack: a layer's input by linear algebra, and then the image that gives that input."""
