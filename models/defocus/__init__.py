"""What the methods for single defocused frames share: their samples, and the verdict."""
