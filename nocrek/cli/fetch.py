"""nocrek fetch"""

import argparse
from typing import TYPE_CHECKING

from nocrek.cli.options import Commands, add_command, add_writer_option
from nocrek.errors import NocrekError

if TYPE_CHECKING:
    from nocrek.vision.spec import ExtractorSpec, KeySpec

_ANY_SIDE = 384  # An extractor's weights don't depend on the size of its photos.


def register(commands: Commands) -> None:
    parser = add_command(commands, "fetch", "Download the encoders that a model or a recipe needs, for use offline.")
    parser.epilog = "They go into Hugging Face's cache (HF_HOME). With no option, it fetches for the starter model."
    parser.add_argument("--model", action="append", default=[], help="a model's folder or s3:// address")
    parser.add_argument("--recipe", help="a built-in recipe or a YAML file, for training")
    parser.add_argument("changes", nargs="*", metavar="KEY=VALUE", help="changes to that recipe")
    parser.add_argument("--extractor", action="append", default=[], metavar="NAME", help="one for `nocrek prepare`")
    add_writer_option(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    import torch
    from huggingface_hub import constants

    from nocrek.models.pretrained import open_writer
    from nocrek.vision.extractors import spec_of
    from nocrek.vision.spec import KeySpec

    if options.changes and not options.recipe:
        raise NocrekError(f"{options.changes[0]}: KEY=VALUE needs --recipe; give a model with --model")
    for model in options.model or ([] if options.recipe or options.extractor else [None]):
        _load_for_model(model)
    if options.recipe:
        _load_for_recipe(options.recipe, options.changes)
    for checkpoint in options.extractor:
        _load_encoders(spec_of(checkpoint, _ANY_SIDE), KeySpec())
    if options.writer:
        open_writer(options.writer, torch.device("cpu"))
        print(f"Writer: {options.writer}", flush=True)
    print(f"Ready for use offline, from {constants.HF_HUB_CACHE}")


def _load_encoders(spec: "ExtractorSpec", keys: "KeySpec") -> None:
    """Load a model's encoders as captioning and teaching do. That fetches their files, and proves that they work."""
    import torch

    from nocrek.vision.extractors import open_extractor
    from nocrek.vocabulary.scorers import scorer_for

    cpu = torch.device("cpu")
    extractor = open_extractor(spec, cpu)
    if extractor.reads_photos:
        extractor.load()
        print(f"Image encoder: {spec.checkpoint}", flush=True)
    if encoder := scorer_for(keys).text_encoder(keys, extractor, cpu):
        encoder.texts(["a photo"])
        print(f"Text encoder and tokenizer: {keys.checkpoint or spec.checkpoint}", flush=True)


def _load_for_model(model: str | None) -> None:
    from nocrek.models.bundle import read_settings
    from nocrek.vision.networks import DESCRIBER, DETECTOR, fetch_networks
    from nocrek.vocabulary.encoder import has_second_look

    settings = read_settings(model)
    _load_encoders(settings.extractor, settings.keys)
    if has_second_look(settings.extractor, settings.keys):
        fetch_networks()
        print(f"For names with photos: {DETECTOR} and {DESCRIBER}", flush=True)


def _load_for_recipe(name: str, changes: list[str]) -> None:
    from nocrek.common.hub import load_pretrained
    from nocrek.common.storage import Location
    from nocrek.data.shards import Split
    from nocrek.training.recipe import load_recipe
    from nocrek.vision.extractors import spec_of
    from nocrek.vision.spec import KeySpec

    recipe = load_recipe(name, changes)
    if recipe.skips_stage_one:
        return _load_for_model(recipe.start)
    if recipe.finetune:
        _load_for_model(recipe.start)
    elif recipe.data:
        _load_encoders(Split.open(Location.parse(recipe.data), recipe.train_split).manifest.extractor, KeySpec())
    elif recipe.extractor:
        _load_encoders(spec_of(recipe.extractor, _ANY_SIDE), KeySpec())
    else:
        print(f"{name} takes any features. To fetch their extractor too, add data=SHARDS or --extractor NAME")
    if recipe.model.family == "nocrek":
        for checkpoint in dict.fromkeys(filter(None, (recipe.model.checkpoint, recipe.model.keys))):
            load_pretrained("AutoTokenizer", checkpoint)
            load_pretrained("AutoModel", checkpoint)
            print(f"BERT and its tokenizer: {checkpoint}", flush=True)
