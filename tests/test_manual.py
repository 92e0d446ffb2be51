"""The README's commands are run by `tests.installs`."""

from tests.manual import CHECKOUT, PAGES, anchors_of, links_of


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


def test_the_quick_tests_are_all_there():
    listed = (CHECKOUT / "tests/quick.txt").read_text().split()
    assert listed
    assert [name for name in listed if not (CHECKOUT / name).exists()] == []


def test_the_readme_leads_to_every_page():
    readme = CHECKOUT / "README.md"
    reached = {readme, *(file_of(readme, link) for link in links_of(readme))}
    assert [page.name for page in PAGES if page not in reached] == []
