"""The book: the one module that moves money."""
