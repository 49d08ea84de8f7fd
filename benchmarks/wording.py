"""How taught names stand in their sentences: "Names in sentences" in docs/results.md. It judges by word rules."""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.names import things
from benchmarks.names.cache import cached_networks
from benchmarks.names.things import EXAMPLES, Picture
from benchmarks.names.trials import Trial, Trials, report
from benchmarks.subjects import half_of
from nocrek import Caption, KnowledgeStore
from nocrek.captioning.options import CaptionOptions
from nocrek.captioning.pipeline import Pipeline, all_captions
from nocrek.language.grammar import can_follow_name, ends_badly
from nocrek.language.word_lists import DETERMINERS
from nocrek.language.words import holds, number_forms, split_words
from nocrek.photos.files import photos_in

_ANIMALS = ("cat", "kitten", "dog", "puppy", "animal", "bear", "sheep", "cow", "horse", "wolf", "fox", "rabbit")


def _besides_names(result: Caption) -> tuple[str, ...]:
    text = result.caption
    for mention in result.mentions:
        text = text.replace(result.caption[mention.start : mention.end], "", 1)
    return split_words(text)


def _counts_two_animals(result: Caption) -> bool:
    others = {form for word in _ANIMALS for form in number_forms(word)}
    return len(result.mentions) + sum((word,) in others for word in _besides_names(result)) > 1


def _is_well_placed(trial: Trial) -> bool:
    """Whether the name is a whole noun phrase in a whole sentence, and its kind is not said beside it."""
    result, thing = trial.caption, trial.picture.shown[0]
    if not (mention := next((mention for mention in result.mentions if mention.name == thing.name), None)):
        return False
    before, after = split_words(result.caption[: mention.start]), split_words(result.caption[mention.end :])
    is_phrase = not (before and before[-1] in DETERMINERS) and (not after or can_follow_name(after[0]))
    return is_phrase and not ends_badly(result.caption) and not holds(_besides_names(result), number_forms(thing.kind))


def breeds(data: Path, options: argparse.Namespace) -> None:
    """Teach all breeds in each way, and caption the other photos of one half of them."""
    folders = sorted(data.glob("breeds/*/*"), key=lambda folder: folder.name)
    wanted = half_of((folder.name for folder in folders), options.split)
    half = [folder for folder in folders if folder.name in wanted]
    shown = {file: folder.name for folder in half for file in photos_in(folder)[EXAMPLES:][: options.photos]}
    for way in options.way or ("photos", "name"):
        store = KnowledgeStore.create(Path(options.stores) / way)
        for folder in folders:
            examples = photos_in(folder)[:EXAMPLES] if way == "photos" else ()
            store.add(folder.name.replace("-", " "), grammar="count", photos=examples)
        pipeline = Pipeline.open(options.model, store.uri, "cpu", options.writer)
        results = all_captions(pipeline.caption_photos(shown, CaptionOptions()))
        said = [{mention.name.replace(" ", "-") for mention in result.mentions} for result in results]
        pairs = list(zip(shown.values(), said, strict=True))
        report(f"Breeds by {way}: the breed is said", (breed in names for breed, names in pairs))
        report(f"Breeds by {way}: another breed is said", (bool(names - {breed}) for breed, names in pairs))
        report(f"Breeds by {way}: a second animal is said", map(_counts_two_animals, results))


def _trials(options: argparse.Namespace, name: str) -> Trials:
    trials = Trials(options.model, Path(options.stores) / name, None, options.photos)
    trials.pipeline = Pipeline.open(options.model, trials.store.uri, "cpu", options.writer)
    return trials


def _show(trials: Sequence[Trial], options: argparse.Namespace) -> None:
    for trial in trials if options.captions else ():
        print(*trial.picture.files, trial.caption.caption, sep="\t")


def places(data: Path, options: argparse.Namespace) -> None:
    """Teach the cats and one thing of each kind, and judge the captions of the photos in which they were found."""
    trials, taught = _trials(options, "places"), things.individuals(data / "things")[::3]
    trials.teach(taught)
    done = trials.photos_of(taught)
    trials.teach(taught := things.cats(data / "cats"))
    done += trials.photos_of(taught)
    found = [trial for trial in done if any(trial.is_right(thing.name) for thing in trial.caption.detections)]
    _show(found, options)
    report("A recognised name is said, in good grammar and in its thing's place", map(_is_well_placed, found))


def company(data: Path, options: argparse.Namespace) -> None:
    """Teach each cat alone, and caption it by itself and beside a cat that has no name."""
    trials, cats, alone, beside = _trials(options, "company"), things.cats(data / "cats"), list[Trial](), list[Trial]()
    for cat, stranger in zip(cats, cats[3:] + cats[:3], strict=True):
        trials.teach([cat])
        alone += trials.photos_of([cat])
        files = list(zip(cat.photos, stranger.photos, strict=False))[: options.photos]
        beside += trials.caption([Picture(two[:: (-1) ** turn], (cat,)) for turn, two in enumerate(files)])
    for label, done in (("beside an unnamed cat", beside), ("by itself", alone)):
        _show(named := [trial for trial in done if trial.is_named], options)
        report(f"A named cat {label}: a second one is said", (_counts_two_animals(trial.caption) for trial in named))


def main() -> None:
    tests = {test.__name__: test for test in (breeds, places, company)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds breeds/, cats/ and things/")
    parser.add_argument("--cache", type=Path, required=True, help="a folder for the networks' outputs")
    parser.add_argument("--test", action="append", choices=tests, help="default: all")
    parser.add_argument("--way", action="append", choices=("photos", "name"), help="to teach breeds; default: both")
    parser.add_argument("--split", choices=("val", "test"), default="test", help="the first or second half of breeds")
    parser.add_argument("--photos", type=int, help="the most photos of each breed or thing")
    parser.add_argument("--model")
    parser.add_argument("--writer")
    parser.add_argument("--captions", action="store_true", help="print the captions of named things, for reading")
    options = parser.parse_args()
    print("| Test | % | Of |\n| --- | --- | --- |")
    with cached_networks(options.cache), tempfile.TemporaryDirectory() as options.stores:
        for name in options.test or tests:
            tests[name](options.data, options)


if __name__ == "__main__":
    main()
