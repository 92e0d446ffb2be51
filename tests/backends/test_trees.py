"""The "fil" backend, against XGBoost's and LightGBM's own predictions."""

import lightgbm
import numpy as np
import pytest
import xgboost

from headrace_backends.trees import ubjson
from tests.backends.served_models import refusal
from tests.backends.worker_side import open_backend, parameters, tensor

ROWS = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)
CLASSES = (ROWS[:, :2] > 0).sum(axis=1)
ROWS[::7, 1] = np.nan
PROBABILITIES = parameters(is_classifier="true", predict_proba="true")


class Trained:
    def __init__(self, library, classes):
        labels = CLASSES if classes != 2 else CLASSES > 1
        many = {"num_class": 3} if classes == 3 else {}
        if library == "lightgbm":
            objective = ("regression", "binary", "multiclass")[classes - 1]
            options = {"objective": objective, "verbose": -1, "num_threads": 1, **many}
            booster = lightgbm.train(options, lightgbm.Dataset(ROWS, labels), 10)
            self.files = {"model.txt": booster.model_to_string().encode()}
            self.scores = booster.predict(ROWS)
            self.contributions = booster.predict(ROWS, pred_contrib=True)
        else:
            objective = ("reg:squarederror", "binary:logistic", "multi:softprob")[classes - 1]
            matrix = xgboost.DMatrix(ROWS, labels, feature_names=list("abcd"))
            booster = xgboost.train({"objective": objective, "nthread": 1, **many}, matrix, 10)
            self.files = {f"xgboost.{library}": bytes(booster.save_raw(library))}
            self.scores = booster.predict(matrix)
            self.contributions = booster.predict(matrix, pred_contribs=True)
        self.scores = self.scores.reshape(len(ROWS), -1)


@pytest.fixture(params=["json", "ubj", "lightgbm"])
def library(request):
    return request.param


def answers(repository, config, trained):
    return open_backend(repository, config, trained.files)(input__0=ROWS)["output__0"]


def test_a_triton_repository_is_served_beside_a_corrupt_model(load):
    trained = Trained("json", 2)
    config = 'backend: "fil" max_batch_size: 32768 dynamic_batching {}'
    config += tensor("input", "input__0") + tensor("output", "output__0", dims=[2])
    model = load(
        config + PROBABILITIES + parameters(model_type="xgboost_json"), trained_as(trained)
    )
    assert "XGBoost cannot load" in refusal(load, config, {"1/xgboost.json": "{]"}).message()
    want = np.hstack([1 - trained.scores, trained.scores])
    np.testing.assert_array_equal(model.infer({"input__0": ROWS})["output__0"], want)


def trained_as(trained):
    return {f"1/{name}": data for name, data in trained.files.items()}


def test_a_file_alone_is_served(load):
    trained = Trained("lightgbm", 1)
    model = load(None, trained_as(trained))
    np.testing.assert_allclose(model.infer({"input__0": ROWS})["output__0"], trained.scores, 1e-6)
    assert model.config()["backend"] == "fil"


def test_two_classes(tmp_path, library):
    trained = Trained(library, 2)
    one_column = PROBABILITIES + tensor("output", "output__0", dims=[1])
    np.testing.assert_allclose(answers(tmp_path, one_column, trained), trained.scores, 1e-6)
    decided = answers(tmp_path, parameters(output_class="true", threshold=0.1), trained)
    np.testing.assert_array_equal(decided, trained.scores > 0.1)
    assert decided.dtype == np.float32


def test_many_classes_and_their_shapley_values(tmp_path, library):
    trained = Trained(library, 3)
    decided = answers(tmp_path, parameters(is_classifier="true"), trained)
    np.testing.assert_array_equal(decided[:, 0], trained.scores.argmax(axis=1))
    config = PROBABILITIES + 'output [{ name: "output__0" }, { name: "treeshap_output" }]'
    outputs = open_backend(tmp_path, config, trained.files)(input__0=ROWS)
    np.testing.assert_allclose(outputs["output__0"], trained.scores, 1e-6)
    want = trained.contributions.reshape(len(ROWS), 15)
    np.testing.assert_allclose(outputs["treeshap_output"], want, 1e-6)


def test_a_model_trained_to_give_classes_gives_probabilities_too(tmp_path):
    trained = Trained("json", 3)
    trained.files["xgboost.json"] = trained.files["xgboost.json"].replace(b"softprob", b"softmax")
    np.testing.assert_allclose(answers(tmp_path, PROBABILITIES, trained), trained.scores, 1e-5)


def test_a_file_that_is_cut_short_is_refused(tmp_path, library):
    files = {name: data[: len(data) // 2] for name, data in Trained(library, 1).files.items()}
    with pytest.raises(Exception, match="cannot load") as raised:
        open_backend(tmp_path, "", files)
    assert "Stack trace" not in str(raised.value)


def test_ubjson_is_seen_to_be_cut_short_at_any_byte():
    booster = xgboost.train({"nthread": 1, "max_depth": 2}, xgboost.DMatrix(ROWS, CLASSES), 2)
    ubjson.check_whole(data := bytes(booster.save_raw("ubj")))
    for size in range(len(data)):
        with pytest.raises(ValueError, match="not a whole"):
            ubjson.check_whole(data[:size])


@pytest.mark.parametrize(
    ("config", "kind", "reason"),
    [
        ("max_batch_size: 8 " + tensor("input", "input__0", dims=[5]), "CPU", r"it is \[-1, 4\]"),
        (tensor("output", "scores"), "CPU", "the model's are 'output__0'"),
        (parameters(model_type="lightgbm"), "CPU", "not a whole LightGBM text model"),
        (parameters(model_type="treelite_checkpoint"), "CPU", "is not one of xgboost, "),
        (parameters(threshold="high"), "CPU", "must be a number, not 'high'"),
        ("", "GPU", "use KIND_CPU"),
    ],
    ids=["features", "name", "library", "treelite", "threshold", "gpu"],
)
def test_a_configuration_that_does_not_fit_is_refused(tmp_path, config, kind, reason):
    with pytest.raises(Exception, match=reason):
        open_backend(tmp_path, config, Trained("ubj", 1).files, kind=kind)
