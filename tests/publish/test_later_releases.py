"""A publisher shares its repository with a later release, whose cards it cannot read."""

import json
from contextlib import contextmanager

import pytest

from kmatrix.catalog import catalogue
from kmatrix.records.summary import CellSummary
from kmatrix.registry import Artifact, Layer, Repository
from tests.support.publishing import Built, first_file

CELL, OTHER = "tiny-main-b", "tiny-other-b"
LATER_FORMAT = 99


@pytest.fixture
def later_release(monkeypatch):
    """Within this context kmatrix also reads a later format, and writes the pin `later` in it."""
    to_json, from_json = CellSummary.to_json, CellSummary.from_json

    def write(card):
        is_later = card.fingerprint == Built("later").fingerprint
        return to_json(card) | ({"format": LATER_FORMAT, "novelty": [1, {}]} if is_later else {})

    def read(value):
        is_later = isinstance(value, dict) and value.get("format") == LATER_FORMAT
        return from_json(value | {"format": 1} if is_later else value)

    @contextmanager
    def upgraded():
        with monkeypatch.context() as patched:
            patched.setattr(CellSummary, "to_json", write)
            patched.setattr(CellSummary, "from_json", staticmethod(read))
            yield

    return upgraded


def listed(publisher):
    document = json.loads(first_file(publisher.repo, "catalogue"))
    assert document["format"] == 1
    return document["cards"]


def later_cards(publisher):
    return [card for card in listed(publisher) if card["format"] == LATER_FORMAT]


def all_tags(publisher):
    repo = publisher.repo
    return {tag: repo.head(tag).digest for tag in repo.tags()}


def test_a_later_card_and_its_tags_outlast_a_publish_and_a_rebuild(publisher, later_release):
    with later_release():
        later = Built("later", 2, aliases=("stable",))
        publisher.send(later)
    (card,) = listed(publisher)
    assert card["format"] == LATER_FORMAT
    tags = all_tags(publisher)
    del tags["catalogue"]

    ours = Built("a", 3, cell=OTHER)
    publisher.send(ours)
    assert publisher.catalogue() == [(ours.image, "cpu-verified", False)]
    assert later_cards(publisher) == [card]
    assert publisher.run("--rebuild-catalogue").json["written"] == []
    assert tags.items() <= all_tags(publisher).items()

    # Both releases write the same catalogue, so two that publish at once do not fight over it.
    with later_release():
        assert publisher.send(later).json["written"] == []
        assert (later.image, "cpu-verified", False) in publisher.catalogue()


def test_a_later_card_supersedes_an_older_one_and_keeps_the_cells_tag(publisher, later_release):
    old = Built("a", 1, engines={"0.9": True})  # stays listed, as the last image for this engine
    publisher.send(old)
    with later_release():
        later = Built("later", 2)
        publisher.send(later)
    before = listed(publisher)

    again = publisher.send(old)
    assert (again.json["written"], listed(publisher)) == ([], before)
    assert publisher.catalogue() == [(old.image, "cpu-verified", True)]

    forced = publisher.send(Built("b", 3), flags=["--allow-older", "--allow-less-verified"])
    assert forced.cell["pushed"] and "upgrade kmatrix" in forced.cell["notes"][0]
    assert publisher.image_at(CELL) == later.image
    assert later_cards(publisher) == before[:1]

    with later_release():
        publisher.send(Built("b", 3))
    assert publisher.image_at(CELL) == Built("b").image


def test_an_alias_of_a_later_card_is_not_taken(publisher, later_release):
    with later_release():
        later = Built("later", 1, aliases=("stable",))
        publisher.send(later)
    ours = Built("a", 2, cell=OTHER, aliases=("stable",))
    assert publisher.send(ours).cell["notes"][0].startswith("stable stays")
    assert (publisher.image_at("stable"), publisher.image_at(OTHER)) == (later.image, ours.image)


@pytest.mark.parametrize("loss", ["overwritten", "damaged"])
def test_a_later_card_that_the_catalogue_lost_is_listed_again(
    publisher, later_release, monkeypatch, loss
):
    later, ours = Built("later", 1), Built("a", 2, cell=OTHER)
    waiting, put = [later], Repository.put_artifact

    def after_the_later_release(repo, artifact, tag):
        if tag == "catalogue" and waiting:
            with later_release():
                publisher.send(waiting.pop())
        return put(repo, artifact, tag)

    monkeypatch.setattr(Repository, "put_artifact", after_the_later_release)
    publisher.send(ours)
    if loss == "damaged":
        put(publisher.repo, Artifact("text/plain", [Layer(b"junk", "text/plain")]), "catalogue")
        assert publisher.run("--rebuild-catalogue").status == 0
    (card,) = later_cards(publisher)
    assert (card["cell"], card["novelty"]) == (CELL, [1, {}])
    assert publisher.image_at(CELL) == later.image

    # Whatever the later release publishes next, it finds the card's records again.
    with later_release():
        publisher.send(ours)
        assert publisher.catalogue() == [
            (ours.image, "cpu-verified", False),
            (later.image, "cpu-verified", False),
        ]


def test_a_card_is_carried_over_whatever_its_fields_hold(publisher):
    strange = [
        {"format": LATER_FORMAT},
        {"format": "3", "cell": ["a"], "aliases": 7, "fingerprint": {}, "created": "soon"},
        Built("x", cell=OTHER).card() | {"format": 2, "required": ["a-later-check"]},
    ]
    publisher.repo.put_artifact(catalogue.Catalogue(strange).to_artifact(), "catalogue")
    no_json = Artifact("application/vnd.kmatrix.card.v9", [Layer(b"\0", "text/plain", "card.bin")])
    publisher.repo.put_artifact(no_json, f"card-{'f' * 12}-0")

    ours = Built("a")
    publisher.send(ours)
    assert publisher.run("--rebuild-catalogue").json["written"] == []
    assert len(listed(publisher)) == 4 and all(card in listed(publisher) for card in strange)
    assert publisher.image_at(CELL) == ours.image


def test_a_damaged_card_is_dropped_and_holds_no_tag(publisher):
    damaged = Built("x", 9).card() | {"archs": 7}
    publisher.repo.put_artifact(catalogue.Catalogue([damaged]).to_artifact(), "catalogue")
    ours = Built("a")
    publisher.send(ours)
    assert damaged not in listed(publisher)
    assert publisher.image_at(CELL) == ours.image


def test_a_card_with_a_field_that_we_do_not_know_stays_listed(publisher, monkeypatch):
    to_json = CellSummary.to_json
    with monkeypatch.context() as later:
        later.setattr(CellSummary, "to_json", lambda card: to_json(card) | {"novelty": 1})
        theirs = Built("later", 1)
        publisher.send(theirs)
    ours = Built("a", 2, cell=OTHER)
    publisher.send(ours)
    assert [image for image, _, _ in publisher.catalogue()] == [ours.image, theirs.image]
