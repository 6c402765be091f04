"""Code that several scripts use. No module here is run by itself."""
