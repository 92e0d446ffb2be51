"""The one command: which steps it runs, what it keeps of them, and what it writes on the pages."""

import shutil
from xml.etree import ElementTree

import msgspec
import pytest

from load_tests.chat.results import BenchmarkError, Results
from load_tests.performance import __main__ as command
from load_tests.performance.blocks import blocks_of
from load_tests.performance.journal import Journal
from load_tests.performance.pages import DOCS, PAGES, Block, fill, marked_names
from load_tests.performance.steps import PARTS, Step, choose_steps
from load_tests.tensors.results import Figures, Load, Run
from tests.load_tests.test_figures import MACHINE, leg, run

# Stands in for a benchmark: TABLE STATUS RAW --output FILE.
STAND_IN = """
import sys
table, status, raw, _, output = sys.argv[1:]
open(output, "w").write(raw)
print(table)
sys.exit(int(status))
"""


@pytest.fixture
def step(tmp_path, monkeypatch):
    (tmp_path / "stand_in.py").write_text(STAND_IN)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    def make(name, table="", status=0, raw=None):
        return Step([name], ["stand_in", table, str(status), msgspec.json.encode(raw).decode()])

    return make


@pytest.fixture
def docs(tmp_path, monkeypatch):
    (folder := tmp_path / "docs").mkdir()
    for page in PAGES:
        shutil.copy(DOCS / page, folder)
    monkeypatch.setattr(command, "DOCS", folder)
    return folder


def steps_of(*arguments):
    chosen = choose_steps(command.parse_options(list(arguments)))
    return {each.name: " ".join(each.arguments) for each in chosen}


def test_chat_and_long_share_their_servers_and_each_can_run_alone():
    assert "--loads short turns long " in steps_of("chat", "long")["chat/135M+long/135M"]
    assert "--loads short turns --" in steps_of("chat")["chat/135M"]
    assert list(steps_of("long")) == ["long/135M"]
    assert list(steps_of("tensors/tiny")) == ["tensors/tiny"]
    with pytest.raises(BenchmarkError, match="there is no tensors/huge"):
        steps_of("chat", "tensors/huge")


def test_every_part_has_its_place_on_a_page():
    names = [name for page in PAGES for name in marked_names((DOCS / page).read_text())]
    assert {name.partition("/")[0] for name in names} == set(PARTS)
    assert set(steps_of("routing")) <= set(names)


def test_only_what_was_measured_is_replaced_and_prose_stays():
    page = (
        "a\n<!-- generated: x -->\n{}<!-- end -->\nb\n<!-- generated: y -->\nkept\n<!-- end -->\n"
    )
    assert fill(page.format("old\n"), {"x": Block(r"new \1")}) == page.format("\nnew \\1\n\n")


def test_a_failed_step_loses_no_other_and_can_be_run_again_alone(tmp_path, monkeypatch, step, docs):
    def page_after(*steps, flags=()):
        monkeypatch.setattr(command, "choose_steps", lambda _: steps)
        command.benchmark(command.parse_options([f"--results={tmp_path / 'raw'}", *flags]))
        return (docs / "performance.md").read_text()

    with pytest.raises(BenchmarkError, match="these failed: speculation/a"):
        page_after(step("speculation/a", status=1), step("speculation/b", "| second |"))
    assert "`speculation/a` failed" in (docs / "performance.md").read_text()
    mended = page_after(step("speculation/a", "| first |"))
    assert "| first |\n\n| second |" in mended
    assert "`speculation/a` failed" not in mended

    shutil.copy(DOCS / "performance.md", docs)
    assert page_after(flags=["--report"]) == mended
    assert page_after(step("speculation/a", "| hasty |"), flags=["--quick"]) == mended
    assert "| hasty |" in (tmp_path / "raw" / "quick" / "performance.md").read_text()


def test_tables_and_plots_come_from_the_raw_results_even_of_a_step_that_failed(tmp_path, step):
    def served(server, clients, requests_s):
        return Run(server, Load("tiny", "http", clients), Figures(requests_s, 1, 2, 1))

    journal = Journal(tmp_path / "raw")
    both = Results(MACHINE, [leg("headrace", run(50)), leg("vllm", run(40))])
    journal.run(step("chat/135M", raw=both))
    journal.run(step("chat/135M", raw=Results(MACHINE, [leg("headrace", run(80))])))
    cut_short = [served("Headrace", 1, 300), served("Triton", 1, 100), served("Headrace", 8, 777)]
    journal.run(step("tensors/tiny", status=1, raw=cut_short))

    blocks = blocks_of(journal)
    assert set(blocks) == {"chat", "tensors"}
    assert "| 2.00x |" in blocks["chat"].text
    assert "777" not in blocks["tensors"].text
    for name, shown in (("chat", "80.0"), ("tensors", "3.00x")):
        [svg] = blocks[name].plots.values()
        assert shown in ElementTree.fromstring(svg).itertext()
