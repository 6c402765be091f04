"""Predicts a few texts with NumPy alone, from a model's stored fields and arrays.

    model.py     `Predictor`: a text -> its words and n-grams -> its scores and familiarity
    features.py  one text's row in each kind of features
    decoders.py  scores -> probabilities, labels or numbers

`classifier` scores batches, with SciPy and numba. Those are slow to import, and have a fixed cost
for a batch however small. It shares the decoders, and tests hold the two to the same scores.
"""
