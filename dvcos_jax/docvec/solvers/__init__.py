"""The two ways to minimise the loss: `alternating`, which is fast, and the paper's `sgd`."""
