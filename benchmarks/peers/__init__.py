"""labapp beside its peers. Each peer's module runs in an environment of its own."""
