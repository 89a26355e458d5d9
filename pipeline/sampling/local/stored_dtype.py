"""Keep a local model in the dtype with which its stored samples were drawn.

The default dtype differs from one machine to another, and a sweep that adds to a store must not mix
two. A local engine ends each row's `served_model` with its dtype, as in `name@commit bfloat16`.
"""

from pipeline.backends.model_entry import LocalModel
from storage.completions import read_completions
from storage.reader import Store

_DTYPES = ("float32", "bfloat16", "float16")


def with_stored_dtype(model: LocalModel, store: Store) -> LocalModel:
    """Return the model with the dtype of its stored rows, unless the study chooses a dtype."""
    if model.dtype:
        return model
    served_model = _first_served_model(model.name, store)
    if served_model is None:
        return model
    dtype = served_model.rpartition(" ")[2]
    if dtype not in _DTYPES:
        return model
    return model.model_copy(update={"dtype": dtype})


def _first_served_model(model_name: str, store: Store) -> str | None:
    """Return the `served_model` of a model's first sample, or else its first scored completion.

    Return None if the store has neither.
    """
    samples = store.samples(["served_model"])
    for cell in sorted(cell for cell in samples.cells() if cell.model == model_name):
        first_part = next(samples.parts(cell))
        for rows in first_part.read(["served_model"], head=True):
            if len(rows):
                return str(rows["served_model"][0])
    completions = read_completions(store.files, ["served_model"]).filter(model=model_name)
    return next(iter(completions["served_model"]), None)
