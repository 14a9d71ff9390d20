"""The process that trains packs, and writes their runs' files."""
