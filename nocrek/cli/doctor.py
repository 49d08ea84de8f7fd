"""nocrek doctor"""

import argparse

from nocrek.cli.options import Commands, add_address_option, add_command, count


def register(commands: Commands) -> None:
    parser = add_command(
        commands, "doctor", "Check the bucket, each node's versions and GPUs, the network and the CPU budget."
    )
    parser.add_argument("--bucket", metavar="S3_ADDRESS", help="each node writes, reads and deletes an object there")
    parser.add_argument("--workers", type=count(1), default=1, metavar="N", help="as for training (default: 1)")
    parser.add_argument("--device", choices=("auto", "cpu", "gpu"), default="auto", help="as for training")
    add_address_option(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    from nocrek.cluster.doctor import examine

    faults = 0
    for text, mend, warning in examine(options.bucket, options.workers, options.device):
        print(f"FAIL  {text}\n      {mend}" if mend else f"{'warn' if warning else 'ok':6}{text}", flush=True)
        faults += bool(mend)
    return int(faults > 0)
