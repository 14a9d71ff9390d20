"""Put on a program's PYTHONPATH, so it holds nothing that could shadow the program's own modules."""
