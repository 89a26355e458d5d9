import pytest

from pipeline.backends.model_entry import LocalModel


@pytest.fixture(scope="module")
def engine(small_model):
    """The transformers engine with a real model, loaded from the hub's cache."""
    from huggingface_hub import snapshot_download

    from pipeline.backends.local.transformers.engine import TransformersEngine

    folder = snapshot_download(small_model, local_files_only=True, allow_patterns=["config.json"])
    model = LocalModel(backend="transformers", model=small_model)
    return TransformersEngine(model, folder, gpus=0, threads=2)
