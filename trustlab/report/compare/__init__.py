"""Which arm is better, and which factors of a grid matter.

`sources` reads sweeps and files into `scores`. `ranking` and `effects` test them, and give a `result`.
"""
