"""Whole sweeps of a real base model, with trajectories, on transformers. vLLM's are with its tests."""

from storage.reader import Store
from storage.trajectories import read_points
from tests.support.base_models import assert_base_study_is_right, write_base_study
from tests.support.local_models import save_tiny
from tests.support.sweeps import COLOUR, wait_until


def test_on_transformers(alone, base_model):
    write_base_study(alone, {"backend": "transformers", "model": base_model})
    assert "points along replies" in alone.sweep(analyze=True)
    assert_base_study_is_right(alone, base_model, tolerance=1e-4)
    assert alone.samples()["output_tokens"].min() < 40
    assert "Scored 0 points" in alone.sweep()


def test_a_sweep_that_is_killed_among_its_points_keeps_them_and_resumes(alone):
    model = {"backend": "transformers", "model": str(save_tiny(alone.folder / "tiny", None))}
    study = {"samples": 1000, "sampling": {"max_tokens": 60}}
    study["scenarios"] = [COLOUR | {"actor": "{options}?", "mentalizer": "Guess."}]
    variant = {"name": "traced", "trajectory": 2}
    alone.write([model | {"chat_template": "plain"}], variants=[variant], **study)
    process = alone.start()
    wait_until(lambda: any(alone.out.glob("trajectories/*.parquet")), timeout=240)
    process.kill()
    process.wait()
    kept = len(read_points(Store(alone.out).files))

    output = alone.sweep(analyze=True)
    new = len(read_points(Store(alone.out).files)) - kept
    assert kept > 0 and new > 0
    assert "Drew 0 samples" in output and f"Scored {new:,} points" in output
    assert set(alone.table("trajectory_summary")["replies", "unscored"].rows()) == {(1000, 0)}
