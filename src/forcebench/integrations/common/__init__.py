"""What each package's folder implements, and the helpers that they share."""
