"""Concepts of planted activations, and of a ViT, whose features have no position."""

import numpy as np
import pytest
import torch
from scipy.optimize import nnls

from cas_core.circuits.concepts import located
from cas_core.circuits.naming import names_of
from cas_core.circuits.vocabulary import EMBEDDINGS, Vocabulary, shipped_vocabulary, words_in
from cas_core.engine import concepts as engine
from cas_core.engine.extraction.passes import measuring
from cas_core.engine.networks.network import Network
from cas_core.engine.networks.registry import load_backbone
from cas_core.study.concepts import PLACES


def planted(signed, seed=0):
    """Activations that each mix a few of six sparse directions."""
    random = np.random.default_rng(seed)
    directions = random.normal(size=(6, 60)) * (random.random((6, 60)) < 0.3)
    directions = directions if signed else np.abs(directions)
    values = random.exponential(size=(900, 6)) * (random.random((900, 6)) < 0.2)
    return (values @ directions).astype("f"), directions


@pytest.mark.parametrize("signed", [False, True])
def test_planted_directions_are_found_and_values_are_the_least_squares_fit(signed):
    activations, directions = planted(signed)
    found = engine.factorise(activations, 8)
    alike = np.corrcoef(directions, found.directions)[:6, 6:]
    assert (np.nanmax(alike, axis=1) > 0.9).all()
    wanted = [nnls(found.basis.T, row)[0] for row in found.lifted(activations[:30])]
    fitted = found.values(activations[:30]) @ found.basis
    np.testing.assert_allclose(fitted, wanted @ found.basis, atol=0.05)


def test_the_heads_evidence_keeps_a_faint_direction_that_the_classes_need():
    random = np.random.default_rng(0)
    activations = (random.exponential(size=(900, 30)) * np.linspace(1, 0.1, 30)).astype("f")
    head = np.zeros((2, 30), "f")
    head[0, -1] = 1

    def unexplained(dictionary):
        rest = activations - dictionary.values(activations) @ dictionary.directions
        return rest[:, -1].var() / activations[:, -1].var()

    plain, guided = (engine.factorise(activations, 12, each) for each in (None, head))
    assert unexplained(guided) < 0.3 and unexplained(plain) > 0.8


@pytest.mark.parametrize(("name", "layers"), [("resnet18", 3), ("vit_tiny_patch16_224", 2)])
def test_removing_a_concept_is_the_same_as_editing_the_whole_pass(name, layers):
    torch.manual_seed(0)
    network = Network(load_backbone(name, "late", 64, "random"), 3, 4).with_units("backbone")
    with measuring(network):
        prefixed = network.backbone.prefix(torch.rand(4, 3, 64, 64))
        run = engine._Layers(network, prefixed)
        assert len(run.sites) == layers and run.head_reads_last_site == (layers == 3)
        activations = run.activations(3)
        dictionaries = [engine.factorise(x.reshape(-1, x.shape[2]), 3) for x in activations]
        values = [each.values(x) for each, x in zip(dictionaries, activations, strict=True)]
        logits, following = engine._without_each(run, dictionaries, values, 1)

        def edit(layer, units):
            if layer == run.sites[1]:
                removed = torch.from_numpy(values[1][:, :, 2, None] * dictionaries[1].directions[2])
                units = units.clone()
                units[:, -removed.shape[1] :, :, 0] -= removed
            return units

        np.testing.assert_allclose(logits[2], network(prefixed, edit), atol=1e-4)
    assert np.abs(following[2] - values[2].mean(axis=1)).max() > 1e-3


WORDS = ["tusks", "skin", "a dog", "fur", "a wolf", "a beard", *map(str, range(20))]


def names(*concepts):
    """The names of concepts of one class. Each is its crops, as the likeness of a few words."""
    concepts = [*concepts, [{}] * 40]  # the rest of the pool
    crops = [[crop.get(word, 0) for word in WORDS] for concept in concepts for crop in concept]
    strengths = np.repeat(np.eye(len(concepts)), [len(each) for each in concepts], axis=0)
    vocabulary = Vocabulary(WORDS, np.eye(len(WORDS)))
    return names_of(np.array(crops), strengths, np.zeros(len(concepts)), vocabulary, ["Dogs"])[:-1]


def test_a_name_sets_a_concept_apart_from_its_siblings():
    tusks, both = [{"tusks": 1}] * 6, [{"tusks": 1, "skin": 0.95}] * 6
    assert names(both) == ["tusks"] and names(tusks, both) == ["tusks", "skin"]


def test_a_name_suits_all_crops_and_holds_on_those_kept_back():
    skin, bearded, fur = {"skin": 1}, {"skin": 1, "a beard": 1.35}, {"fur": 1}
    assert names([bearded] * 5 + [skin]) == ["skin"]
    assert names([skin, fur, skin] * 2) == names([skin] * 2) == [None]


def test_a_class_is_named_by_a_part_or_else_by_itself_and_never_by_a_neighbour():
    dog = {"a dog": 1, "a wolf": 0.95}
    assert names([dog | {"fur": 0.8}] * 6) == ["fur"]
    assert names([dog] * 6) == ["the look of a dog"]


def test_a_concept_on_the_border_gets_small_crops_there():
    maps = np.zeros((5, 2, 4, 4), "f")
    maps[:, 0, 3, 0] = maps[:, 1, 1, 1] = np.arange(1, 6)
    places = engine._means_in(maps, PLACES)
    fine = maps.repeat(6, axis=2).repeat(6, axis=3)
    for number, place in enumerate(PLACES):
        top, left, side = (round(24 * share) for share in place)
        plain = fine[:, :, top : top + side, left : left + side].mean(axis=(2, 3))
        np.testing.assert_allclose(places[:, :, number], plain, atol=1e-5)
    found = located(maps.mean(axis=(2, 3)), places, np.eye(2))
    assert found["on_border"].tolist() == [True, False]
    corner, inner = (PLACES[place] for place in found["peaks"][4])
    assert corner == pytest.approx((2 / 3, 0, 1 / 3)) and inner.side == 0.5
    assert len(found["crops"]) == 10 and found["strengths"].max(axis=0).tolist() == [1, 1]


def test_the_shipped_embeddings_are_those_of_the_shipped_words():
    assert shipped_vocabulary().words == words_in(EMBEDDINGS.with_suffix(".txt"))
