"""Reads users' files, Python's arguments and the named benchmarks, and writes results back.

A file becomes a table (`files`, `formats`, `tables`), whose `columns` and `cells` give its texts
and labels. `corpus` takes those steps for a classifier, `examples` for a multitask task, and
`streams` for a prediction. `arguments` checks what comes from Python instead.

Both halves share the rules for what a label is (`labels`, `numeric`, `word_tags`), for what is held
out (`holdout`), and for what a model has `seen`, which rests on `copies`.
"""
