"""What a GPU would do, found without one. For development; not part of the wheel."""
