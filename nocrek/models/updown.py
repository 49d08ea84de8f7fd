"""The UpDown captioner (Anderson et al., 2018), with the converters of vis2w (Tanaka and Harada, 2020).

Tokens below `config.words` are words. Then come the singular and plural of each known class, and in decoding
those of the novel entries that a caption must say.
"""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, linear, normalize, relu

from nocrek.vision.spec import BOX_VALUES

# Adam moves every weight alike, so a layer with 2,048 inputs needs small ones, or it saturates the LSTMs.
_REGION_LENGTH, _OUTPUT_SCALE = 3.0, 0.25

State = tuple[Tensor, Tensor, Tensor, Tensor]
"""The output and the cell of the attention LSTM and of the language LSTM, each (n, hidden)."""
Memory = tuple[Tensor, Tensor, Tensor, Tensor]
"""What attention reads of each photo: its regions, their attention keys, which of them exist, and their mean."""


@dataclass(frozen=True)
class UpDownConfig:
    family: ClassVar[str] = "updown"

    words: int
    feature_width: int
    boxes: bool
    hidden: int
    classes: tuple[tuple[str, str], ...]
    """The singular and plural of each known class. With none, this is plain UpDown."""
    dropout: float = 0.0

    @property
    def key_width(self) -> int:
        return self.feature_width - BOX_VALUES * self.boxes

    def network(self) -> "UpDown":
        return UpDown(self)


class UpDown(nn.Module):
    photo_mean: Tensor
    class_keys: Tensor

    def __init__(self, config: UpDownConfig) -> None:
        super().__init__()
        self.config, hidden = config, config.hidden
        self.register_buffer("photo_mean", torch.zeros(config.key_width))
        self.register_buffer("class_keys", torch.zeros(len(config.classes), config.key_width))
        self.region_input = nn.Linear(config.feature_width, hidden)
        nn.init.normal_(self.region_input.weight, std=0.2)
        self.embedding = nn.Embedding(config.words, hidden)
        self.attention_lstm = nn.LSTMCell(3 * hidden, hidden)
        self.language_lstm = nn.LSTMCell(2 * hidden, hidden)
        self.attention_keys, self.attention_query = nn.Linear(hidden, hidden // 2), nn.Linear(hidden, hidden // 2)
        self.attention_score = nn.Linear(hidden // 2, 1, bias=False)
        self.output = nn.Linear(hidden, config.words)
        if config.classes:
            # The paper's f_u and f_m, each for the singular and for the plural.
            self.to_inputs = nn.ModuleList(nn.Linear(config.key_width, hidden) for _ in range(2))
            self.to_outputs = nn.ModuleList(nn.Linear(config.key_width, hidden) for _ in range(2))
            for layer in self.to_inputs:
                nn.init.normal_(layer.get_parameter("weight"))  # As the words' own embeddings.
            self.class_bias = nn.Parameter(torch.zeros(2 * len(config.classes)))

    def converted(self, keys: Tensor) -> tuple[Tensor, Tensor]:
        """Convert keys to input and output embeddings (..., 2n, hidden) for unit keys (..., n, key width)."""
        keys = keys.to(self.output.weight.dtype)
        inputs = torch.stack([layer(keys) for layer in self.to_inputs], -2)
        return inputs.flatten(-3, -2), torch.stack(
            [layer(_OUTPUT_SCALE * keys) for layer in self.to_outputs], -2
        ).flatten(-3, -2)

    def tables(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the input embeddings, output embeddings and biases (the paper's U, M and b) of words and classes."""
        words = self.embedding.weight, self.output.weight, self.output.bias
        if not self.config.classes:
            return words
        inputs, outputs = self.converted(self.class_keys)
        return torch.cat([words[0], inputs]), torch.cat([words[1], outputs]), torch.cat([words[2], self.class_bias])

    def remember(self, regions: Tensor) -> Memory:
        width, present = self.config.key_width, regions.any(-1)
        looks = normalize(regions[..., :width] - self.photo_mean, dim=-1) * _REGION_LENGTH
        inputs = torch.cat([looks, regions[..., width:]], -1).to(self.output.weight.dtype)
        values = dropout(relu(self.region_input(inputs)), self.config.dropout, self.training) * present[..., None]
        return values, self.attention_keys(values), present, values.sum(1) / present.sum(1, keepdim=True)

    def step(self, words: Tensor, state: State, memory: Memory) -> State:
        """Run both LSTMs for one step, on embedded words (photos, hypotheses, hidden)."""
        values, keys, present, mean = memory
        shape = words.shape[:2]
        seen = torch.cat([words, mean[:, None].expand_as(words)], -1).flatten(0, 1)
        attending = self.attention_lstm(torch.cat([seen, state[2]], -1), state[:2])
        query = self.attention_query(attending[0]).unflatten(0, shape)
        scores = self.attention_score(torch.tanh(keys[:, None] + query[:, :, None]))[..., 0]
        attended = scores.masked_fill(~present[:, None], -torch.inf).softmax(-1) @ values
        speaking = self.language_lstm(torch.cat([attended.flatten(0, 1), attending[0]], -1), state[2:])
        return (*attending, *speaking)

    def start(self, count: int) -> State:
        zeros = self.output.weight.new_zeros(count, self.config.hidden)
        return zeros, zeros, zeros, zeros

    def forward(self, regions: Tensor, tokens: Tensor, real: Tensor) -> Tensor:
        """Next-token logits (real tokens, words + 2 * classes), for tokens and real (photos, captions, steps)."""
        (inputs, outputs, bias), memory = self.tables(), self.remember(regions)
        state, states = self.start(tokens[..., 0].numel()), []
        for words in dropout(inputs[tokens], self.config.dropout, self.training).unbind(2):
            state = self.step(words, state, memory)
            states.append(state[2])
        hidden = torch.stack(states, 1)[real.flatten(0, 1)]
        return linear(dropout(hidden, self.config.dropout, self.training), outputs, bias).float()


class UpDownDecoder:
    """The step function for beam search. `novel` (photos, n, key width) has the keys that constraints ask for."""

    def __init__(self, network: UpDown, regions: Tensor, novel: Tensor) -> None:
        self._network, self._memory = network, network.remember(regions)
        self._inputs, self._outputs, self._bias = network.tables()
        self._novel = network.converted(novel) if novel.shape[1] else None
        self._state: State | None = None

    def __call__(self, history: Tensor, parents: Tensor) -> Tensor:
        tokens, known = history[..., -1], len(self._inputs)
        words = self._inputs[tokens.clamp(max=known - 1)]
        if self._novel:
            novel = self._novel[0].gather(1, (tokens - known).clamp(min=0)[..., None].expand_as(words))
            words = torch.where((tokens < known)[..., None], words, novel)
        rows = (
            parents.clamp(min=0) + parents.shape[1] * torch.arange(len(parents), device=parents.device)[:, None]
        ).flatten()
        old = self._state or self._network.start(len(rows))
        self._state = self._network.step(words, (old[0][rows], old[1][rows], old[2][rows], old[3][rows]), self._memory)
        hidden = self._state[2].unflatten(0, tokens.shape)
        logits = linear(hidden, self._outputs, self._bias).float()
        total = logits.logsumexp(-1, keepdim=True)
        if self._novel:
            # The paper gives these a very low bias. Leaving them out of the total is its limit: no other word's
            # probability changes, and every caption that meets the constraint pays the same.
            logits = torch.cat([logits, hidden @ self._novel[1].mT + self._network.class_bias.mean()], -1)
        return (logits - total).clamp(max=0)
