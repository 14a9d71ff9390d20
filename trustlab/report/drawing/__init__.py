"""Charts as pictures. Only this package imports matplotlib."""
