"""Fine-tunes one BERT on several tasks at once.

In the examples, `checkpoint` is a folder or a Hugging Face name, such as
"sentence-transformers/all-MiniLM-L6-v2".
"""

from dvcos_jax.multitask.benchmarks import benchmark_tasks
from dvcos_jax.multitask.model import MultitaskModel
from dvcos_jax.multitask.tasks import Task
from dvcos_jax.multitask.trainer import train

__all__ = ["MultitaskModel", "Task", "benchmark_tasks", "train"]
