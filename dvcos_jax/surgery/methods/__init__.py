"""The named methods of gradient surgery, one to a module.

A module holds the method's rule, which turns the Gram matrix `G = J J'` into weights `w`, and a
factory of the module's name, which wraps that rule with `from_rule`. Row `i` of `J` is the gradient
`g_i` of task `i`, and the update is `w J`. The rules that need a solver work on cosines, so that a
task with a tiny gradient is solved as exactly as the rest. A rule whose weights do not depend on
the size of the gradients still asks for `scale`, which keeps `G` within the range of float32.
"""
