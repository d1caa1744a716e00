"""The one pipeline that every kind of program goes through, and the library that it returns."""
