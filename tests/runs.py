"""What a training run should give, worked out without Ray or DeepSpeed."""

import torch

from nocrek.common.storage import Location
from nocrek.training.run.checkpoints import Checkpoints
from nocrek.training.run.engine import make_optimizer


def rows_of(order, epoch, spans, rank):
    """The numbers of the photos that one worker has left, in the order of training."""
    share = order.share(epoch, spans, rank)
    read = [sum(order.shard_sizes[:shard]) + row for shard, rows in share.pieces for row in rows.tolist()]
    return [read[place] for place in share.order]


def batches_of(order, epoch, spans):
    """The global batches that these spans trained on."""
    for number, (workers, taken) in enumerate(spans):
        shares = [rows_of(order, epoch, [*spans[:number], (workers, 0)], rank) for rank in range(workers)]
        size = order.batch_size // workers
        for step in range(taken):
            yield [row for share in shares for row in share[step * size : (step + 1) * size]]


def plain_loop(job, spans_by_epoch):
    """The weights after one process has taken the same steps."""
    objective, examples = job.objective(torch.device("cpu")).train(), list(job.train.examples())
    optimizer, steps = make_optimizer(objective, job.recipe), job.recipe.optim.epochs * job.order.steps
    warmup = max(1, job.recipe.optim.warmup * steps)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / warmup, 1, (steps - step) / (steps - warmup))
    )
    for epoch, spans in enumerate(spans_by_epoch, 1):
        for batch in batches_of(job.order, epoch, spans):
            objective([examples[row] for row in batch], (job.recipe.seed, epoch))["loss"].backward()
            torch.nn.utils.clip_grad_norm_(objective.parameters(), job.recipe.optim.clip)
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
    return {name: weights.detach() for name, weights in objective.network.named_parameters()}


def final_weights(run):
    checkpoints = Checkpoints(Location.parse(run))
    return {name: tensor for name, tensor in checkpoints.state(checkpoints.latest().step).items() if ":" not in name}
