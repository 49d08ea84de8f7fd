"""`nocrek prepare`: the options of `nocrek.prepare`."""

import argparse

from nocrek.cli.options import Commands, add_address_option, add_command, add_held_out_option, count
from nocrek.vision.spec import ExtractorSpec


def register(commands: Commands) -> None:
    parser = add_command(commands, "prepare", "Turn captioned photos into shards of region features.")
    parser.epilog = "If it is stopped, run the same command again: finished shards are kept."
    parser.add_argument(
        "captions",
        metavar="CAPTIONS",
        help="a file of captions, a WebDataset or Parquet file with photos, or a folder of any of these",
    )
    parser.add_argument("--output", required=True, help="a folder or s3:// address; each split gets a folder in it")
    parser.add_argument("--images", help="the folder of the photos (default: the captions' folder)")
    parser.add_argument(
        "--text-only", action="store_true", help="read no photos; write the captions alone, as the split `text`"
    )
    parser.add_argument(
        "--boxes",
        action="append",
        default=[],
        metavar="COCO_JSON",
        help="COCO instances, whose classes become retrieval targets",
    )
    parser.add_argument(
        "--features", action="append", default=[], metavar="FILE", help="import them: TSV, YAML or HDF5"
    )
    parser.add_argument("--labels", metavar="FILE", help="the detector's labels for --features")
    parser.add_argument("--feature-name", default="imported", metavar="NAME", help="such as vinvl; models record it")
    parser.add_argument("--ids", metavar="JSON", help="keep only the photos that this file lists")
    parser.add_argument("--id-list", metavar="KEY", help="which list, if --ids has several")
    parser.add_argument(
        "--split", help="the split to write (default: the file's own, its or its folder's name, or train)"
    )
    parser.add_argument("--val-share", type=float, default=0.0, help="move this share of train to val")
    add_held_out_option(parser, "words to keep out of train")
    parser.add_argument("--knowledge", metavar="STORE", help="the store to audit (default: the built-in vocabulary)")
    parser.add_argument("--extractor", default=ExtractorSpec.checkpoint, help="a SigLIP or DETR checkpoint")
    parser.add_argument("--propose-boxes", action="store_true", help="for SigLIP: OWL-ViT's boxes, not grid cells")
    parser.add_argument("--side", type=count(32), default=384, help="for DETR: the photo's long side (default: 384)")
    parser.add_argument("--shard-size", type=int, default=128, help="photos in a shard (default: 128)")
    parser.add_argument("--skip-bad", action="store_true", help="leave out missing and corrupt photos")
    parser.add_argument("--overwrite", action="store_true", help="replace a split that was prepared differently")
    add_address_option(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from nocrek.preparing import prepare

    prepared = prepare(**{name: value for name, value in vars(options).items() if name != "run"})
    for name, photos in prepared.photos.items():
        what = f"texts; train on them with text.split={name}" if options.text_only else "photos"
        print(f"{prepared.output.partition('?')[0]}/{name}: {photos} {what}")
