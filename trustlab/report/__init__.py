"""Verdicts, tables and figures from stored results.

`compare` turns scores into verdicts, and `sections` turns those and a sweep's `view` into blocks of text,
tables and charts. `build` writes the blocks through `tables`, `drawing` and `html_page`. `terminal` prints.
"""
