"""The contract of every learner."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from tests.models.learning.synthetic import SIZE, compute_relative_error, draw_images, train_learner
from typica_models.learning import AutoLearner, ClassSums, CultLearner, IrclLearner
from typica_models.snapshots import DivergenceError, deserialize_snapshot

SPOTS, HELD_OUT = draw_images("spots", 256), draw_images("spots", 40, seed=1)
RED = (1.0, 0.2, 0.1)


@pytest.fixture(scope="module", params=[AutoLearner, CultLearner, IrclLearner])
def learner_class(request):
    return request.param


@pytest.fixture(scope="module")
def original(learner_class):
    return train_learner(learner_class(SIZE), SPOTS)


@pytest.fixture
def learner(learner_class, original):
    return learner_class.from_bytes(original.to_bytes())


def test_outputs_have_the_documented_types_and_shapes(learner):
    pixels = HELD_OUT.copy()
    pixels.flags.writeable = False
    embeddings, reconstructions, samples = (
        learner.embed(pixels),
        learner.reconstruct_images(pixels),
        learner.sample(0, 5),
    )
    assert (embeddings.dtype, embeddings.shape) == (np.float32, (40, learner.get_embedding_space(1).dimension))
    assert (reconstructions.dtype, reconstructions.shape) == (np.float32, pixels.shape)
    assert 0 <= reconstructions.min() < reconstructions.max() <= 1
    assert (samples.dtype, samples.shape) == (np.uint8, (5, *SIZE, 1))
    assert np.array_equal(samples, learner.sample(0, 5))
    assert learner.estimate_latent_kl(pixels) > 0
    assert learner.estimate_latent_kl(pixels[:1]) is None


def test_training_improves_reconstructions(learner_class, learner):
    assert (
        compute_relative_error(train_learner(learner, SPOTS), HELD_OUT)
        < compute_relative_error(train_learner(learner_class(SIZE), draw_images("holes", 64)), HELD_OUT) / 2
    )


def test_the_model_depends_only_on_its_seed(learner_class, original):
    rng_state = torch.manual_seed(99).get_state()
    assert train_learner(learner_class(SIZE), SPOTS).to_bytes() == original.to_bytes()
    assert not np.allclose(train_learner(learner_class(SIZE, "cpu", 1), SPOTS).embed(SPOTS), original.embed(SPOTS))
    assert torch.equal(torch.get_rng_state(), rng_state)


def test_a_loaded_learner_trains_identically_to_the_saved_one(learner_class):
    saved = train_learner(learner_class(SIZE), SPOTS[:100], effort=0)
    loaded = learner_class.from_bytes(saved.to_bytes())
    bars = draw_images("bars", 100, tint=RED)
    assert train_learner(loaded, bars, 1, effort=0).to_bytes() == train_learner(saved, bars, 1, effort=0).to_bytes()


def test_an_embedding_does_not_depend_on_its_batch(learner):
    images = draw_images("spots", 2100, seed=2)  # several chunks
    np.testing.assert_allclose(learner.embed(images)[-1:], learner.embed(images[-1:]), atol=1e-4)
    np.testing.assert_allclose(
        learner.reconstruct_images(images)[-1:], learner.reconstruct_images(images[-1:]), atol=1e-4
    )
    assert learner.estimate_latent_kl(images[:16]) == pytest.approx(
        learner.estimate_latent_kl(images[15::-1]), rel=1e-3
    )


def test_concurrent_inference_changes_no_state(learner):
    def run_inference(_):
        return (
            learner.reconstruct_images(HELD_OUT).tobytes(),
            learner.estimate_latent_kl(HELD_OUT),
            learner.sample(0, 3).tobytes(),
        )

    before = learner.to_bytes()
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(run_inference, range(12)))) == 1
    assert learner.to_bytes() == before


def test_a_grayscale_model_reads_rgb_as_luma(learner):
    rgb = draw_images("spots", 20, tint=RED)
    luminance = (rgb @ [[0.299], [0.587], [0.114]]).round().astype(np.uint8)
    np.testing.assert_allclose(
        learner.reconstruct_images(rgb), learner.reconstruct_images(luminance).repeat(3, 3), atol=0.03
    )


def test_adding_chroma_weights_changes_no_embedding(learner, original):
    learner.vae.ensure_channel_count(3)
    np.testing.assert_allclose(learner.embed(HELD_OUT), original.embed(HELD_OUT), atol=1e-5)
    assert learner.sample(0, 1).shape[3] == 3


def test_a_grayscale_model_learns_color(learner):
    red = draw_images("holes", 256, tint=RED)
    for _ in range(3):
        train_learner(learner, red, 1, effort=0.15)
    channel_means = learner.reconstruct_images(red).mean((0, 1, 2))
    assert channel_means[0] > channel_means[2] + 0.2
    np.testing.assert_allclose(learner.embed(HELD_OUT), learner.embed(HELD_OUT.repeat(3, 3)), atol=1e-3)


@pytest.mark.parametrize(("shape", "value"), [((1, 1, 1, 1), 0), ((70, 5, 9, 3), 255)])
def test_constant_images_stay_finite(learner_class, shape, value):
    pixels = np.full(shape, value, np.uint8)
    learner = learner_class.from_bytes(train_learner(learner_class(shape[1:3]), pixels, effort=0).to_bytes())
    with_inverse = np.concatenate([pixels, 255 - pixels])
    assert np.isfinite(learner.embed(with_inverse)).all()
    assert np.isfinite(learner.reconstruct_images(with_inverse)).all()
    assert np.isfinite(learner.estimate_latent_kl(np.concatenate([pixels, pixels])))


def test_a_model_that_is_not_finite_is_never_saved(learner):
    learner.vae.decoder.output_layer.weight.data[0, 0] = torch.nan
    with pytest.raises(DivergenceError, match=r"decoder\.last\.weight"):
        learner.to_bytes()


def test_an_untrained_learner_serializes_but_cannot_decode(learner_class):
    learner = learner_class.from_bytes(learner_class(SIZE).to_bytes())
    with pytest.raises(KeyError):
        learner.sample(0, 1)
    with pytest.raises(LookupError, match="has not been trained"):
        learner.reconstruct_images(SPOTS)


@pytest.mark.parametrize("pixels", [SPOTS[:0], SPOTS[:, :5], SPOTS[..., 0], SPOTS.repeat(2, 3), SPOTS / 255])
def test_invalid_image_arrays_are_refused(original, pixels):
    with pytest.raises(ValueError, match="expected uint8"):
        original.embed(pixels)


def test_truncated_and_foreign_blobs_are_refused(learner_class, original):
    with pytest.raises(ValueError, match="not a snapshot"):
        learner_class.from_bytes(original.to_bytes()[:-10])
    with pytest.raises(ValueError, match="found 'class sums'"):
        learner_class.from_bytes(ClassSums().to_bytes())


def test_stored_names_are_those_of_released_snapshots(original):
    def prefix_keys(prefix, names):
        return {f"{prefix}.{name}" for name in names}

    def list_adam_keys(parameter_count):
        return {"steps", *(f"{moment}_{index}" for moment in ("mean", "square") for index in range(parameter_count))}

    layers = {"first.weight", "first.bias", "last.weight", "last.bias"}
    if original.method == "ircl":
        layers |= prefix_keys("norm", ("weight", "bias", "mean", "variance"))
    vae = prefix_keys("encoder", layers | {"centre"}) | prefix_keys("decoder", layers | {"shift"})
    expected_values, expected_tensors = {
        "auto": (
            {"records", "rounds", "structure"},
            {"vae.decoder.scale"} | prefix_keys("memory", ("shares", "centres", "root", "residual")),
        ),
        "cult": (
            {"environment", "learning", "armed", "alpha", "steps", "entered_at"},
            {"head.weight", "head.bias", "ledger.waiting", "ledger.usual"}
            | prefix_keys("frozen", vae)
            | prefix_keys("adam.0", list_adam_keys(9))
            | prefix_keys("adam.1", list_adam_keys(2)),
        ),
        "ircl": (
            {"classes", "since_unseen", "sessions", "epochs", "replay_per_class"},
            {f"recogniser.{layer}.{name}" for layer in ("specific", "hidden", "head") for name in ("weight", "bias")}
            | prefix_keys("frozen", layers | {"shift"})
            | prefix_keys("adam", list_adam_keys(6))
            | prefix_keys("moments", ("counts", "sums", "squares", "gram")),
        ),
    }[original.method]
    values, tensors = deserialize_snapshot(original.method, original.to_bytes())
    assert values.keys() == {"size", "seed"} | expected_values
    assert tensors.keys() == prefix_keys("vae", vae) | expected_tensors
