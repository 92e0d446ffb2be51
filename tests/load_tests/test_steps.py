from load_tests import steps
from tests.tiny_models import save_tiny_model


def test_its_random_adapter_changes_the_answer_and_is_timed(tmp_path, capsys):
    save_tiny_model(tmp_path)
    runner = steps.loaded(tmp_path, 1)
    steps.save_random_adapter(tmp_path, tmp_path)
    runner.add_adapter("a", tmp_path)
    plain, adapted = runner.forward([steps.Chunk(0, [1], 0, [0], 1, name) for name in ("", "a")])
    assert (plain != adapted).all()
    steps.report("mixed", runner, ["", "a"], repeats=2)
    label, *cells = capsys.readouterr().out.strip("|\n").split("|")
    assert (label.strip(), [float(cell) >= 0 for cell in cells]) == ("mixed", [True] * 3)
