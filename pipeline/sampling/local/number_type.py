"""A top-up keeps its store's number type, though the default differs from one machine to another."""

from pipeline.backends.model_entry import LocalModel
from storage.lines import read_lines
from storage.reader import Store

_TYPES = ("float32", "bfloat16", "float16")


def with_stored_dtype(model: LocalModel, store: Store) -> LocalModel:
    served = None if model.dtype else _first_served_model(model.name, store)
    dtype = (served or "").rpartition(" ")[2]
    return model.model_copy(update={"dtype": dtype}) if dtype in _TYPES else model


def _first_served_model(name: str, store: Store) -> str | None:
    samples = store.samples(["served_model"])
    for cell in sorted(cell for cell in samples.cells() if cell.model == name):
        for rows in filter(len, next(samples.parts(cell)).read(["served_model"], head=True)):
            return str(rows["served_model"][0])
    return next(
        iter(read_lines(store.files, ["served_model"]).filter(model=name)["served_model"]), None
    )
