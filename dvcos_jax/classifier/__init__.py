"""All that learns from labels. Start at `fit.fit`, which trains the `model.Model` that predicts."""
