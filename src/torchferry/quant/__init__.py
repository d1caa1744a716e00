"""Weight formats, one folder for each."""
