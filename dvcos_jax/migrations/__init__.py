"""What opens the models, checkpoints and pickles of earlier formats."""
