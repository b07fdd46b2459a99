import numpy as np
import pytest

from slidelane.dicom_io.core.errors import ModelError
from slidelane.plugins.networks.backend import keras
from slidelane.plugins.networks.pretrained import EfficientNet, MobileNet, ResNet50, UNet
from slidelane.plugins.networks.weights import load_weights, save_weights

PIXELS = np.random.default_rng(0).integers(0, 256, (1, 64, 64, 3)).astype(np.float32)


# timm's own pooled features for PIXELS: their sum, and the place and size of the largest.
@pytest.mark.parametrize(
    ("architecture", "expected"),
    [
        (EfficientNet(), (-185.569, 1065, 2.0614)),
        (ResNet50(), (39.520, 1757, 4.4682)),
        (MobileNet(), (124.129, 231, 6.7338)),
    ],
)
def test_pretrained_backbones_give_timms_features(architecture, expected):
    try:
        network = architecture.start_training(architecture.build(64))
    except ModelError as error:
        if "cannot download" not in str(error):
            raise
        pytest.skip(str(error))
    features = np.asarray(keras.Model(network.input, network.layers[-3].output)(PIXELS))
    assert (features.sum(), features.argmax(), features.max()) == pytest.approx(expected, rel=1e-3)


def test_efficientnet_b5_has_timms_size():
    trainable = EfficientNet(size=5).build(64, outputs=1000).trainable_weights
    assert sum(np.prod(weights.shape) for weights in trainable) == 30_389_784


def test_the_u_net_learns_masks_and_calls_a_tile_by_the_70_percent_rule():
    architecture = UNet(pretrained=False)
    network = architecture.build(50)
    pixels = architecture.start_training(network)
    assert pixels.output_shape == (None, 50, 50, 1)
    tile = PIXELS[:, :50, :50]
    head = network.get_layer("pixels")
    kernel, _ = head.get_weights()
    features = np.asarray(keras.Model(network.input, head.input)(tile))
    logits = features @ kernel[0, 0]
    for share, expected in (0.68, 0), (0.72, 1):
        gain = 1 / logits.std()
        head.set_weights([kernel * gain, -np.quantile(logits * gain, [1 - share])])
        assert np.asarray(network(tile)).item() == expected


def test_weights_survive_saving(tmp_path):
    architecture = MobileNet(pretrained=False)
    network = architecture.build(64, outputs=3)
    network.layers[-1].set_weights([np.ones((576, 3)), np.array([0, 1, 2])])
    save_weights(network, tmp_path / "weights")
    loaded = load_weights(architecture.build(64, outputs=3), tmp_path / "weights")
    assert np.allclose(loaded(PIXELS), network(PIXELS), atol=1e-3)
