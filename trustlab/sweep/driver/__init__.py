"""The process that holds a sweep: it repairs the folder, hands out packs and writes the results."""
