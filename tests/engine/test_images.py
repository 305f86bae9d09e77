import shutil
import threading

import numpy as np
import pandas as pd
import pytest
import torch

from cas_core.data.images import ImageReader
from cas_core.data.scan import scan
from cas_core.engine.device import torch_threads
from cas_core.engine.feeds import Alteration, Images
from cas_core.engine.networks.network import Network
from cas_core.engine.networks.registry import load_backbone
from cas_core.errors import CasError
from cas_core.settings.measurements import Shift
from cas_core.study.cache import DerivedCache
from tests.support.effects import wide_resnet
from tests.support.images import write_shapes
from tests.support.training import SIZE, small_backbone


class CountingReader(ImageReader):
    decoded = 0

    def pixels(self, paths, preprocessing):
        self.decoded += len(paths)
        return super().pixels(paths, preprocessing)


@pytest.fixture(scope="module")
def scanned(tmp_path_factory):
    return scan(write_shapes(tmp_path_factory.mktemp("shapes"), per_class=5))


@pytest.fixture
def rows(scanned):
    return scanned.catalog.images


@pytest.fixture
def reader(scanned):
    return CountingReader(scanned.root)


@pytest.fixture
def images(reader, tmp_path):
    return Images(reader, DerivedCache(tmp_path / "cache"), SIZE, "cpu")


def everything(feed):
    return feed.take(np.arange(len(feed)))


@torch.no_grad()
def plain_prefix(backbone, reader, rows):
    pixels = torch.tensor(reader.pixels(rows["path"], SIZE))
    return backbone.prefix(pixels.permute(0, 3, 1, 2) / 255)


def test_a_feed_gives_each_rows_prefix_however_it_is_read(images, reader, rows):
    backbone = small_backbone()
    rows = pd.concat([rows, rows.head(3)]).sample(frac=1, random_state=0)
    feed, expected = images.feed(rows, backbone), plain_prefix(backbone, reader, rows)
    whole = everything(feed)
    torch.testing.assert_close(whole, expected, rtol=1e-3, atol=1e-6)
    assert torch.equal(feed.take([40, 2, 40, 17]), whole[[40, 2, 40, 17]])
    assert torch.equal(feed.apply(torch.clone, 7), whole)
    assert torch.equal(feed.apply(torch.neg, 7), -whole)
    assert torch.equal(feed.apply(torch.neg, 2, [3, 11, 30]), -whole[[3, 11, 30]])


def test_each_image_is_decoded_once_for_all_folds_and_only_when_needed(images, reader, rows):
    backbone = small_backbone()
    first = rows[rows["domain"] != "c"].reset_index(drop=True)
    images.feed(first, backbone).take([0])
    assert reader.decoded == len(first.query(f"domain == 'a' and split == '{first['split'][0]}'"))
    for part in (first, rows[rows["domain"] != "a"], rows[rows["split"] == "val"], rows[::-1]):
        everything(images.feed(part, backbone))
    assert reader.decoded == len(rows)


def test_activations_depend_neither_on_other_domains_nor_on_the_cache(images, reader, rows):
    backbone, own = small_backbone(), np.flatnonzero(rows["domain"] == "b")
    among_others = images.feed(rows, backbone).take(own)
    shutil.rmtree(images.cache.folder)
    alone = Images(reader, images.cache, SIZE, "cpu").feed(rows.iloc[own], backbone)
    assert torch.equal(everything(alone), among_others)


def test_altered_activations_do_not_depend_on_how_many_cores_computed_them(reader, rows, tmp_path):
    def dimmed(images, batch):  # seeded by its batch, as an augmentation is
        return images * np.random.default_rng(batch["id"].iloc[0]).random()

    backbone, found = wide_resnet().backbone, []
    for cores in (1, 7):
        images = Images(reader, DerivedCache(tmp_path / str(cores)), SIZE, "cpu")
        images.batch_size = 2
        with torch_threads(cores):
            feed = images.altered_feed(rows[:9], backbone, Alteration("dimmed", dimmed))
            found.append(feed.apply(torch.clone, 4))
    assert torch.equal(*found)


def test_only_a_known_family_sees_batches_side_by_side(images, rows):
    def callers(backbone):
        seen = set()

        def note(batch):
            seen.add((threading.current_thread() is caller, torch.get_num_threads()))
            assert not torch.is_grad_enabled()
            return batch

        with torch_threads(8):
            images.feed(rows, backbone).apply(note, 4)
            assert torch.get_num_threads() == 8
        return seen

    caller, backbone = threading.current_thread(), small_backbone()
    assert callers(backbone) == {(False, 1)}
    with torch_threads(8):
        assert backbone.batches_at_once(10**9) == 1  # no memory holds two such batches
    backbone.layout = None
    assert callers(backbone) == {(True, 8)}


def test_shards_are_not_shared_across_weights_shifts_or_preprocessing(images, reader, rows):
    backbone, other = small_backbone(), small_backbone()
    next(other.parameters()).mul_(2)
    smaller = Images(reader, images.cache, SIZE.replace(size=8), "cpu")
    plain = everything(images.feed(rows, backbone))
    for feed in (
        images.feed(rows, other),
        images.feed(rows, backbone, Shift(kind="noise", strength=1)),
        smaller.feed(rows, backbone),
    ):
        assert not torch.equal(everything(feed), plain)


def test_shards_are_computed_in_full_precision_whoever_asks_first(images, rows, monkeypatch):
    backends, backbone, seen = torch.backends, small_backbone(), set()
    monkeypatch.setattr(backends.cudnn, "benchmark", True)
    assert backends.cudnn.conv.fp32_precision == "tf32"  # as it is while a model trains

    def note(*_):
        cudnn = backends.cudnn
        seen.add((cudnn.conv.fp32_precision, cudnn.deterministic, cudnn.benchmark))

    with backbone.model.stem.register_forward_hook(note):
        images.feed(rows, backbone).take([0])
    assert seen == {("ieee", True, False)}
    assert (backends.cudnn.deterministic, backends.cudnn.benchmark) == (False, True)


def test_a_fine_tuned_backbone_never_reads_the_frozen_ones_shards(images, reader, rows):
    backbone = small_backbone()
    everything(images.feed(rows, backbone))
    tuned = Network(backbone, 3, None).eval().backbone
    next(tuned.parameters()).data.mul_(2)
    given = images.feed(rows, tuned).apply(torch.clone, 16)
    torch.testing.assert_close(given, plain_prefix(tuned, reader, rows))
    assert not given.requires_grad


@pytest.mark.parametrize("is_tuned", [False, True])
def test_a_tiled_prefix_is_the_plain_one_with_todays_weights(images, reader, rows, is_tuned):
    backbone, rows = wide_resnet().backbone.requires_grad_(is_tuned), rows[:6]
    feed = images.feed(rows, backbone)
    for _ in range(1 + is_tuned):
        found, expected = feed.apply(torch.clone, 4), plain_prefix(backbone, reader, rows)
        assert not torch.equal(found, expected if is_tuned else expected.half().float())
        assert (found - expected).norm() < 1e-3 * expected.norm()
        backbone.model.layer3[1].conv1.weight.data.neg_()


def test_a_model_without_a_layout_keeps_its_own_convolutions(images, reader, rows):
    backbone, rows = wide_resnet().backbone.requires_grad_(), rows[:4]
    backbone.layout = None
    found = images.feed(rows, backbone).apply(torch.clone, 4)
    assert torch.equal(found, plain_prefix(backbone, reader, rows))


def test_spread_sites_cache_pixels_and_not_their_large_prefix(images, rows):
    everything(images.feed(rows, load_backbone("resnet10t", "spread", SIZE.size, "random")))
    stored = {np.load(path).dtype for path in (images.cache.folder / "shards").iterdir()}
    assert stored == {np.dtype("uint8")}


def test_activations_beyond_float16_are_refused(images, rows):
    backbone = small_backbone()
    next(backbone.parameters()).mul_(1e12)
    with pytest.raises(CasError, match="overflow"):
        images.feed(rows, backbone).take([0])
