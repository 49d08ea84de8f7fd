import pytest

from nocrek.captioning.plan import wording_of
from nocrek.knowledge.entry import Entry
from nocrek.language.grammar import noun_wording
from nocrek.recognition.roles import role_of


@pytest.mark.parametrize(
    ("fields", "grammar", "plural"),
    [
        ({"name": "Luna", "photos": ("x",)}, "proper", "Luna"),
        ({"name": "Conference", "kind": "pear"}, "proper", "Conference"),
        ({"name": "Fiat 500", "kind": "car", "plural": "Fiat 500s"}, "count", "Fiat 500s"),
        ({"name": "Oatly", "kind": "milk", "grammar": "mass"}, "mass", "Oatly"),
        ({"name": "gerenuk", "photos": ("x",)}, "count", "gerenuks"),
    ],
)
def test_an_entrys_grammar_follows_from_its_fields(fields, grammar, plural):
    entry = Entry(**fields).over()
    assert (role_of(entry).grammar, wording_of(entry).plural) == (grammar, plural)


def test_an_entry_with_no_kind_means_one_thing_only_if_such_things_have_names():
    assert role_of(Entry("Luna"), ["dog"]).is_individual
    assert role_of(Entry("Gerry", kind="antelope"), ["deer"]).is_individual
    assert not role_of(Entry("gerenuk"), ["deer"]).is_individual
    assert not role_of(Entry("dalmatian", grammar="count"), ["dog"]).is_individual


def test_an_unsure_product_is_not_a_yoghurt():
    assert noun_wording("yoghurt", "yoghurts").usage.grammar == "mass"
    assert noun_wording("dog", "dogs").usage is None


@pytest.mark.parametrize(
    ("fields", "nouns", "is_name"),
    [
        ({"name": "Banana", "photos": ("x",), "kind": "fruit", "id": "4011"}, ["banana"], False),
        ({"name": "Banana", "photos": ("x",), "kind": "banana"}, ["lemon"], False),
        ({"name": "Banana"}, [], False),
        ({"name": "banana", "kind": "fruit"}, [], False),
        ({"name": "Bear", "photos": ("x",)}, ["dog"], True),
        ({"name": "Bear", "photos": ("x",), "kind": "dog"}, ["bear"], True),
        ({"name": "Banana", "photos": ("x",), "grammar": "proper"}, ["banana"], True),
    ],
)
def test_a_built_in_word_with_a_capital_is_a_name_only_for_another_thing(fields, nouns, is_name):
    role = role_of(Entry(**fields).over(), nouns)
    assert (role.is_name, role.is_individual, role.grammar) == (is_name, is_name, "proper" if is_name else "count")
