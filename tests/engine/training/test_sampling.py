import numpy as np
import pandas as pd

from cas_core.engine.training.batches import Sampler, shuffle_labels


def make_rows(counts, domains=("b", "a")):
    y = np.tile(np.repeat(np.arange(len(counts)), counts), len(domains))
    ids = np.random.default_rng(0).permutation(len(y))
    return pd.DataFrame({"id": ids, "domain": np.repeat(domains, sum(counts)), "y": y})


def draws(sampler, steps):
    return np.concatenate([sampler.draw(step) for step in steps])


def test_an_epoch_sees_every_image_once_in_a_new_order_domain_by_domain():
    rows = make_rows([2000, 500])
    sampler = Sampler(rows, 50, False, 0)
    first, second = draws(sampler, range(50)), draws(sampler, range(50, 100))
    assert sorted(first) == sorted(second) == list(range(5000))
    assert (first != second).mean() > 0.9
    assert rows["domain"][sampler.draw(7)].tolist() == ["a"] * 50 + ["b"] * 50


def test_a_draw_depends_on_seed_and_step_alone():
    rows = make_rows([20, 9])
    used = Sampler(rows, 8, True, 0)
    draws(used, range(30))
    assert used.draw(11).tolist() == Sampler(rows, 8, True, 0).draw(11).tolist()
    assert used.draw(11).tolist() != Sampler(rows, 8, True, 1).draw(11).tolist()


def test_classes_at_95_to_4_to_1_are_drawn_evenly_on_request():
    rows = make_rows([285, 12, 3])
    plain, even = (draws(Sampler(rows, 20, balance, 0), range(45)) for balance in (False, True))
    assert np.bincount(rows["y"][plain]).tolist() == [1710, 72, 18]
    assert np.bincount(rows["y"][even]).tolist() == [600, 600, 600]
    assert len(set(even)) == len(rows)


def test_a_step_on_a_large_domain_reads_neighbouring_ids():
    rows = make_rows([15_000, 15_000], domains=("a",))
    batch = rows.iloc[Sampler(rows, 64, False, 0).draw(3)]
    assert np.ptp(batch["id"]) < 1024
    assert 0.3 < batch["y"].mean() < 0.7


def test_shuffling_keeps_each_domains_class_counts_and_cuts_the_link():
    rows = make_rows([100, 100, 100]).iloc[50:]
    shuffled = shuffle_labels(rows, 0)
    assert shuffled.groupby(["domain", "y"]).size().equals(rows.groupby(["domain", "y"]).size())
    assert (shuffled["y"] == rows["y"]).mean() < 0.42
