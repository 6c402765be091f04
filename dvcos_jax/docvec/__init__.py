"""Document vectors trained by cosine similarity (Thongtan and Phienthrakul, 2019).

The maths, in JAX:

    objectives.py    the paper's losses, by their equation numbers
    core/steps.py    the steps that lower them; core/pairs.py makes their inputs

A fit, from the top:

    training_set.py  texts -> weighted counts of n-grams
    training.py      runs a solver on them, and keeps its checkpoints
    solvers/         `alternating`, the default, and the paper's `sgd`
    backends/        take a solver's steps: through core/steps.py, or in its numba twins
    model.py         the result, which embeds new texts and is saved

The default fit on a CPU runs only the numba twins. It never imports JAX, which would slow a small
fit, and so objective_spec.py and noise.py hold their subjects as plain data.
"""
