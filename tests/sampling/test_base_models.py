"""Whole sweeps of a real base model, with trajectories, on transformers. vLLM's are with its tests."""

from tests.support.base_models import assert_base_study_is_right, write_base_study


def test_on_transformers(alone, base_model):
    write_base_study(alone, {"backend": "transformers", "model": base_model})
    assert "points along replies" in alone.sweep(analyze=True)
    assert_base_study_is_right(alone, base_model, tolerance=1e-4)
    assert "Scored 0 points" in alone.sweep()
