"""Rewrites COCO captions and instances in nocaps' layout, with the eight held-out classes as what is out of domain."""

import argparse
import json
from pathlib import Path

from nocrek.data.held_out import COCO_WORDS, LeakFilter


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("captions", "instances", "output"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    captions, instances = (json.loads(file.read_text()) for file in (options.captions, options.instances))
    is_novel = {it["id"]: LeakFilter(COCO_WORDS).leaks(it["name"]) for it in instances["categories"]}
    kinds: dict[int, set[bool]] = {image["id"]: set() for image in captions["images"]}
    for note in instances["annotations"]:
        kinds[note["image_id"]].add(is_novel[note["category_id"]])
    number = {key: place for place, key in enumerate(kinds)}  # nocaps' ids start at 0.
    options.output.mkdir(parents=True, exist_ok=True)
    for name, document in (("captions.json", captions), ("instances.json", instances)):
        for image in document["images"]:
            own = kinds[image["id"]]
            domain = "in" if True not in own else "near" if False in own else "out"
            image.update(open_images_id=f"{image['id']:016x}", id=number[image["id"]], domain=f"{domain}-domain")
        for note in document["annotations"]:
            note["image_id"] = number[note["image_id"]]
        (options.output / name).write_text(json.dumps(document))


if __name__ == "__main__":
    main()
