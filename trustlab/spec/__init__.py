"""What a sweep asks for.

`load` reads a spec as a `document`. `sweep` checks its top level against `sections` and `search`, and
expands it into arms, `resolve` makes each arm's typed settings, and `checks` looks at the whole.
"""
