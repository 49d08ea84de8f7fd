"""A warning about an example says which photo it means."""

import re

from PIL import Image

from nocrek import Captioner, KnowledgeStore


def test_the_newest_example_is_named_by_an_id_that_removes_it(tiny_model, tmp_path):
    store = KnowledgeStore.create(tmp_path, empty=True)
    reds = [Image.new("RGB", (64, 64), (255 - 3 * shade, 0, 0)) for shade in range(9)]
    blues = [Image.new("RGB", (64, 64), (0, 0, 255 - 3 * shade)) for shade in range(2)]
    store.add("Luna", kind="cat", photos=[*reds, blues[0]], not_photos=[blues[1]])
    captioner = Captioner(model=tiny_model, knowledge=store)
    [warning] = captioner.review("Luna").warnings
    [(number, key)] = re.findall(r"photo (\d+) \(id (\w+)\)", warning)
    store.remove_photo("Luna", key)
    assert (number, captioner.review("Luna").warnings) == ("10", ())
