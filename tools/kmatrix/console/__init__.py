"""Text and progress for a terminal."""
