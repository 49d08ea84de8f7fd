import pickle
from dataclasses import replace

import torch

from nocrek.vocabulary.building import build_segment


def test_a_segment_can_be_sent_while_another_thread_looks_a_name_up(job):
    class Interruption(str):
        def __reduce__(self):
            assert segment.by_identity and segment.by_word
            return str, (str(self),)

    segment = replace(build_segment(job.knowledge, job.model, torch.device("cpu")), id=Interruption("one"))
    received = pickle.loads(pickle.dumps(segment))
    assert (received.id, received.entries, received.by_identity) == ("one", segment.entries, segment.by_identity)
    assert torch.equal(received.keys.token, segment.keys.token)
