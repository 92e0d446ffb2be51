"""lm-evaluation-harness gets the same scores through the server as from transformers."""

import pytest

QUESTIONS = [
    {"question": "The sky is", "choices": ["blue", "made of cheese", "loud"], "label": 0},
    {"question": "Two and two make", "choices": ["five", "four", "a café ☕"], "label": 1},
    {"question": "A kettle is used to", "choices": ["fly", "write", "boil water"], "label": 2},
]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_log_likelihoods_agree_with_the_harnesss_own_backend(server, tiny_checkpoint, monkeypatch):
    monkeypatch.setenv("HF_DATASETS_OFFLINE", "1")
    import datasets
    from lm_eval.api.task import ConfigurableTask
    from lm_eval.evaluator import evaluate
    from lm_eval.models.huggingface import HFLM
    from lm_eval.models.openai_completions import LocalCompletionsAPI

    def scores(model):
        config = {
            "task": "everyday",
            "custom_dataset": lambda **_: {"test": datasets.Dataset.from_list(QUESTIONS)},
            "test_split": "test",
            "output_type": "multiple_choice",
            "doc_to_text": "question",
            "doc_to_choice": "choices",
            "doc_to_target": "label",
            "num_fewshot": 0,
            "metric_list": [{"metric": "acc", "aggregation": "mean", "higher_is_better": True}],
        }
        results = evaluate(model, {"everyday": ConfigurableTask(config=config)}, bootstrap_iters=0)
        answers = [a for each in results["samples"]["everyday"] for a in each["filtered_resps"]]
        return *zip(*answers, strict=True), results["results"]["everyday"]["acc,none"]

    folder = str(tiny_checkpoint)
    served = LocalCompletionsAPI(
        base_url=f"{server.url}/v1/completions",
        model="tiny",
        tokenizer=folder,
        tokenizer_backend="huggingface",
        batch_size=4,
    )
    likelihoods, *rest = scores(served)
    expected, *expected_rest = scores(HFLM(folder, device="cpu", dtype="float32"))
    assert len(likelihoods) == 9
    assert likelihoods == pytest.approx(expected, abs=1e-3)
    assert rest == expected_rest
