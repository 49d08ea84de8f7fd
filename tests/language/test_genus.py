import pytest

from nocrek.language.genus import doubles_of

KNOWN = {("antelope",), ("lion",), ("bird",), ("van",), ("orange",)}.__contains__


@pytest.mark.parametrize(
    ("name", "definition", "expected"),
    [
        ("gerenuk", "a slender orange antelope with a very long neck", {"antelope"}),
        ("minibus", "A small vehicle used to carry passengers; a van", {"vehicle"}),
        ("pumpkin", "a large orange squash", set()),
        ("robot", "a machine shaped like a person", {"machine"}),
        ("tent", "a shelter put up with poles", set()),
        ("doll", "a toy person", set()),
        ("sea lion", "a lion of the sea", set()),
        ("ZX-104", "", set()),
    ],
)
def test_the_genus_is_the_head_of_the_definition(name, definition, expected):
    assert doubles_of(name, definition, KNOWN) == {(word,) for word in expected}


@pytest.mark.parametrize("definition", ["a person trained to travel in space", "someone who travels in space"])
def test_any_word_for_a_person_doubles_an_occupation(definition):
    assert {("man",), ("woman",), ("person",)} <= doubles_of("astronaut", definition, KNOWN)
