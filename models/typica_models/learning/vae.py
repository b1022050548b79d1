"""The conditional VAE of all three methods. A condition is an index: an environment's slot, or a class.

In shapes, N is the batch size and Z the latent dimension.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from typica_models.features.color import RGB_TO_CHROMA, RGB_TO_LUMA, to_luma
from typica_models.features.dct import TruncatedDct
from typica_models.images import Size
from typica_models.learning.layers import BatchNorm, GrowableLinear, pad_in_place, sample_initial_weights

ENCODER_CHROMA_TERMS = 36  # DCT terms per plane: trades input color detail against the time of every batch
DECODER_CHROMA_TERMS = 256  # DCT terms per plane: trades output color detail against snapshot size
LOG_VARIANCE_RANGE = (-12.0, 6.0)  # a wider range lets one bad step overflow the KL term
REFERENCE_SIDE = 28  # DCT inputs are scaled as if the image had this side, so that one learning rate fits all sizes
CHROMA_REFERENCE_SIDE = 8  # likewise for the decoder's chroma: smaller learns color faster, and less stably
FREQUENCY_GAIN_EXPONENT = 0.5  # an input's gain is its frequency to this power: higher learns detail and noise sooner
MEAN_IMAGE_EPSILON = 0.01  # bounds the logit of an always black or white pixel, so later environments can change it


@dataclass(frozen=True)
class Architecture:
    latent_dimension: int
    encoder_width: int
    decoder_width: int
    activation: Callable[[Tensor], Tensor] = F.relu
    luma_term_count: int | None = None  # DCT terms that the encoder reads; None reads the pixels, as the papers do
    has_batch_norm: bool = False
    has_condition_scale: bool = False  # besides the shift, which is equivalent to concatenating a one-hot vector to z


class Posterior(NamedTuple):
    mean: Tensor  # (N, Z)
    log_variance: Tensor  # (N, Z)
    hidden: Tensor  # (N, encoder_width)

    def sample_latents(self, generator: Generator) -> Tensor:
        noise = torch.randn(self.mean.shape, generator=generator, device=self.mean.device)
        return self.mean + noise * (self.log_variance / 2).exp()

    def select_rows(self, rows: slice) -> Posterior:
        return Posterior(*(tensor[rows] for tensor in self))


class Encoder(nn.Module):
    __call__: Callable[[Encoder, Tensor], Posterior]
    center: Tensor  # (max_input_dimension,)
    gain: Tensor  # (max_input_dimension,)

    def __init__(self, size: Size, architecture: Architecture, generator: Generator) -> None:
        super().__init__()
        pixel_count, term_count = size[0] * size[1], architecture.luma_term_count
        self.activation = architecture.activation
        self.luma_dct = TruncatedDct(size, term_count, RGB_TO_LUMA) if term_count else None
        self.chroma_dct = TruncatedDct(size, ENCODER_CHROMA_TERMS, RGB_TO_CHROMA)
        self.luma_dimension = self.luma_dct.coefficient_count if self.luma_dct else pixel_count
        self.max_input_dimension = self.luma_dimension + self.chroma_dct.coefficient_count
        gain = torch.ones(self.max_input_dimension)
        if self.luma_dct:
            frequencies = torch.cat([self.luma_dct.frequencies, self.chroma_dct.frequencies])
            gain = (1 + frequencies) ** FREQUENCY_GAIN_EXPONENT * REFERENCE_SIDE / pixel_count**0.5
        self.register_buffer("center", torch.zeros_like(gain))
        self.register_buffer("gain", gain, persistent=False)
        self.hidden_layer = GrowableLinear(self.luma_dimension, architecture.encoder_width, generator)
        self.norm = BatchNorm(architecture.encoder_width) if architecture.has_batch_norm else None
        self.output_layer = GrowableLinear(architecture.encoder_width, 2 * architecture.latent_dimension, generator)

    @property
    def input_dimension(self) -> int:
        """`luma_dimension` until the first RGB images, and `max_input_dimension` afterwards."""
        return self.hidden_layer.weight.shape[0]

    def compute_inputs(self, images: Tensor) -> Tensor:
        """Map (N, H, W, C) in 0..1 to (N, input_dimension). Untrained, so a frozen copy may share the result."""
        dimension = self.input_dimension
        inputs: Tensor = self.luma_dct(images) if self.luma_dct else to_luma(images).flatten(1)
        if dimension > self.luma_dimension:
            inputs = torch.cat([inputs, self.chroma_dct(images)], 1)
        return inputs * self.gain[:dimension] - self.center[:dimension] if self.luma_dct else inputs

    def forward(self, inputs: Tensor) -> Posterior:
        hidden = self.hidden_layer(inputs)
        hidden = self.activation(self.norm(hidden) if self.norm else hidden)
        mean, log_variance = self.output_layer(hidden).float().chunk(2, 1)
        return Posterior(mean, log_variance.clamp(*LOG_VARIANCE_RANGE), hidden)


class Decoder(nn.Module):
    __call__: Callable[[Decoder, Tensor, Tensor], Tensor]

    def __init__(self, size: Size, architecture: Architecture, generator: Generator) -> None:
        super().__init__()
        width = architecture.decoder_width
        self.size, self.pixel_count, self.activation = size, size[0] * size[1], architecture.activation
        self.chroma_dct = TruncatedDct(size, DECODER_CHROMA_TERMS, RGB_TO_CHROMA)
        self.hidden_layer = GrowableLinear(architecture.latent_dimension, width, generator)
        self.shift = nn.Parameter(torch.zeros(0, width))  # (condition_count, width), as is `scale`
        self.scale = nn.Parameter(torch.zeros(0, width)) if architecture.has_condition_scale else None
        self.norm = BatchNorm(width) if architecture.has_batch_norm else None
        self.output_layer = GrowableLinear(width, self.pixel_count, generator)

    @property
    def condition_count(self) -> int:
        return len(self.shift)

    @property
    def channel_count(self) -> int:
        return 1 if len(self.output_layer.bias) == self.pixel_count else 3

    def forward(self, z: Tensor, conditions: Tensor) -> Tensor:
        """Map `z` (N, Z) and `conditions` (N,) to logits (N, H, W, channel_count)."""
        hidden = self.hidden_layer(z) + self.shift.index_select(0, conditions)
        hidden = self.activation(self.norm(hidden) if self.norm else hidden)
        if self.scale is not None:
            hidden = torch.addcmul(hidden, hidden, self.scale.index_select(0, conditions))
        outputs = self.output_layer(hidden).float()
        if self.channel_count == 1:
            return outputs.view(-1, *self.size, 1)
        luma, chroma = outputs.split_with_sizes([self.pixel_count, self.chroma_dct.coefficient_count], 1)
        chroma_gain = self.pixel_count**0.5 / CHROMA_REFERENCE_SIDE
        return luma.reshape(-1, *self.size, 1) + self.chroma_dct.inverse_transform(chroma * chroma_gain)


class Vae(nn.Module):
    def __init__(self, size: Size, architecture: Architecture, generator: Generator) -> None:
        super().__init__()
        self.latent_dimension = architecture.latent_dimension
        self.encoder = Encoder(size, architecture, generator)
        self.decoder = Decoder(size, architecture, generator)

    def encode(self, images: Tensor) -> Posterior:
        return self.encoder(self.encoder.compute_inputs(images))

    def add_condition(self, generator: Generator) -> int:
        """Append a condition to the decoder, and return its index."""
        shift = self.decoder.shift
        for table in (shift, self.decoder.scale):
            if table is not None:
                pad_in_place(table, (len(table) + 1, table.shape[1]))
        shift.data[-1] = sample_initial_weights(shift.shape[1:], self.latent_dimension, generator)
        return self.decoder.condition_count - 1

    def initialize_from_mean(self, mean_image: Tensor) -> None:
        """Center an untrained network on `mean_image` (1, H, W, C), so that a static background takes no training."""
        self.encoder.center[: self.encoder.input_dimension] += self.encoder.compute_inputs(mean_image)[0]
        mean_logits = to_luma(mean_image).flatten().logit(MEAN_IMAGE_EPSILON)
        self.decoder.output_layer.bias.data[: self.decoder.pixel_count] = mean_logits

    def ensure_channel_count(self, channel_count: int) -> None:
        """Add chroma weights if `channel_count` needs them. They start at zero, so no output changes."""
        if channel_count > self.decoder.channel_count:
            self.encoder.hidden_layer.add_zero_features(input_count=self.encoder.chroma_dct.coefficient_count)
            self.decoder.output_layer.add_zero_features(output_count=self.decoder.chroma_dct.coefficient_count)
