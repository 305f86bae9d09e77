import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cas_core.errors import CasError
from cas_core.settings.base import key_of
from cas_core.settings.measurements import Extraction, Fold, Setting
from cas_core.settings.models import Recipe
from cas_core.settings.names import choose
from cas_core.settings.objectives import OBJECTIVES
from cas_core.settings.pools import extractions, learner_id, learner_specs
from cas_core.settings.requests import RunRequest

FOLD = Fold(sources=("a", "b"), fingerprints=("1", "2"), classes=("x", "y"))


def request(**values):
    return RunRequest.parse(data="images", study="s", **values)


def test_names_forgive_case_and_offer_the_nearest():
    assert choose("domain", "Art Painting", ["art_painting", "photo"]) == "art_painting"
    with pytest.raises(CasError, match="Did you mean 'photo'"):
        choose("domain", "foto", ["art_painting", "photo"])
    assert request(regularizer="Weight-Decay").regularizer == ("weight_decay",)


@pytest.mark.parametrize(
    ("values", "cause"),
    [({"k": 0}, "Bad k 0"), ({"epsilon": "nan"}, "finite"), ({"kernal": "wl"}, "'kernel'")],
)
def test_a_bad_setting_is_named(values, cause):
    with pytest.raises(CasError, match=cause):
        Setting.parse(**values)


def test_a_changed_default_gives_another_key():
    class Later(Recipe):
        epochs: int = 31

    assert key_of(Later()) == key_of(Recipe(epochs=31)) != key_of(Recipe())


def test_the_default_pool_gives_every_page_something_to_show_and_has_dinov2():
    pool = {(spec.backbone, spec.objective, spec.ratio) for spec in learner_specs(request())}
    resnets = {(objective, 4) for objective in OBJECTIVES} | {("erm", 1), ("erm", 16)}
    assert pool == {("resnet18", *each) for each in resnets} | {("dinov2_small", "erm", 4)}
    for flags in ({"weights": "mine.pt"}, {"finetune": True}, {"objective": "erm"}):
        assert {spec.backbone for spec in learner_specs(request(**flags))} == {"resnet18"}


def test_named_pool_options_multiply_and_the_rest_default():
    specs = learner_specs(request(objective=["irm", "dann", "irm"], seed=[0, 1]))
    assert [(s.backbone, s.objective, s.regularizer, s.ratio, s.seed) for s in specs] == [
        ("resnet18", objective, "none", 4, seed) for objective in ("irm", "dann") for seed in (0, 1)
    ]


def test_cirl_settings_leave_the_erm_twin_as_it_was():
    plain, ablated = (
        [learner_id(spec, FOLD, None) for spec in learner_specs(each)]
        for each in (
            request(objective=["erm", "cirl"]),
            request(objective=["erm", "cirl"], cirl={"mask": "false"}),
        )
    )
    assert plain[0] == ablated[0]
    assert ablated[1].startswith("resnet18-cirl-no_mask-r4-")


def test_k_stores_twice_as_many_units():
    assert [e.k_max for e in extractions(request(k=50, effect="margin"), Extraction())] == [
        100,
        100,
    ]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.text(min_size=1), st.text(min_size=1))
def test_users_text_stays_one_word_in_the_equivalent_command(data, target):
    words = shlex.split(RunRequest(data=data, study="s", target=(target,)).command())
    assert data in words
    assert words[words.index("--target") + 1] == target
