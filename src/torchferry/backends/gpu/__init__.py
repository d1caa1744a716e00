"""What any GPU back end needs, whatever its API and its shading language."""
