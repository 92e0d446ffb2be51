"""The README's commands are run by `tests.installs`."""

import re

import pytest

from tests.manual import CHECKOUT, PAGES, anchors_of, code_of, links_of

VLLMS_OWN_FLAGS = {"--enforce-eager"}


def file_of(page, link):
    path = link.partition("#")[0]
    return (page.parent / path).resolve() if path else page


def leads_somewhere(page, link):
    file, anchor = file_of(page, link), link.partition("#")[2]
    return file.exists() and (not anchor or anchor in anchors_of(file))


def test_every_link_leads_to_a_file_and_its_heading():
    links = [(page, link) for page in PAGES for link in links_of(page)]
    assert links
    assert [f"{page.name}: {link}" for page, link in links if not leads_somewhere(page, link)] == []


def test_every_command_has_the_flags_that_it_is_shown_with():
    pinned = (CHECKOUT / "tests/surface/public.txt").read_text()
    blocks = "".join(block for page in PAGES for block in code_of(page)[0]).replace("\\\n", " ")
    shown = {
        # `check` takes the flags of `serve`.
        (command.replace("check", "serve"), flag)
        for command, rest in re.findall(r"(?<![\w/-])headrace ([a-z]+) ([^\n&|#]*)", blocks)
        for flag in set(re.findall(r"(?<!\S)--[a-z-]+", rest)) - VLLMS_OWN_FLAGS
    }
    assert ("serve", "--model-repository") in shown
    known = "(?m)^command headrace {} .*{}(?![a-z-])"
    assert [each for each in shown if not re.search(known.format(*each), pinned)] == []


@pytest.mark.parametrize("page", ["architecture", "extending"])
def test_the_source_files_that_a_page_names_exist(page):
    roots = ("src", "engines", "backends", "protos", "tests", "load_tests")
    paths = "".join(f"{path}/" for root in roots for path in (CHECKOUT / root).rglob("*"))
    _, spans = code_of(CHECKOUT / f"docs/{page}.md")
    named = [span for span in spans if re.fullmatch(r"[\w./]+(\.(py|h|cpp|proto)|/)", span)]
    assert named
    assert [name for name in named if f"/{name.strip('./')}/" not in paths] == []


def test_the_quick_tests_are_all_there():
    listed = (CHECKOUT / "tests/quick.txt").read_text().split()
    assert listed
    assert [name for name in listed if not (CHECKOUT / name).exists()] == []


def test_the_readme_leads_to_every_page():
    readme = CHECKOUT / "README.md"
    reached = {readme, *(file_of(readme, link) for link in links_of(readme))}
    assert [page.name for page in PAGES if page not in reached] == []
