"""The named methods of gradient surgery, by family.

pcgrad         projects conflicting gradients. Read this one first.
relatives      the baselines, and the methods that turn, mask or align the gradients
pareto         the methods that solve for a direction which harms no task
loss_weights   the methods that weight the losses, by how they fall

Row `i` of `J` is the gradient `g_i` of task `i`. A method's rule turns the Gram matrix `G = J J'`
into weights `w`, and the update is `w J`. The rules that need a solver work on cosines, so that a
task with a tiny gradient is solved as exactly as the rest. Each method is a factory, whose `shared`
and `num_tasks` are those of `from_rule`, and has a line in `surgery.METHODS`.
"""
