"""Changing one control never changes another, nor the class and domains of a circuit on screen."""

import re

import numpy as np
import pytest

from cas_core.study.reader import read_study
from pages.parts.links import HOME, page_files
from pages.parts.selection import select
from tests.support.apps import follow, said
from tests.support.browser import Visitor, expect
from tests.support.studies import write_study

# Every class drifts about as far, so that the one that drifts most differs from setting to setting.
LEVEL = {"classes": 4, "learners": 3, "ratios": (16,), "widths": (23, 29), "drift": 0.3}
# The model and r are two controls for one thing, and no model stands beside itself. A fold has its
# own models and held-out domain.
TIED = {
    "learner": {"r", "beside"},
    "r": {"learner", "beside"},
    "target": {"learner", "beside", "domain", "pair"},
}
FRAGMENT_POLLS = 2


@pytest.fixture(scope="module")
def study(served):
    write_study(served, "level", targets=("art", "sketch"), **LEVEL)
    return read_study(served, "level")


def controls_of(chosen):
    return {
        "target": chosen.fold.name,
        "learner": chosen.learner.spec.objective,
        "r": chosen.missing_ratio or chosen.learner.spec.ratio,
        "first": chosen.chosen_pair,
        "cls": chosen.chosen_class,
        "other": chosen.chosen_other,
        **dict(chosen.setting),
    }


def any_change(rng, chosen):
    first, second = rng.choice(chosen.domains, 2, replace=False)
    changes = [
        {"target": rng.choice(["art", "sketch"])},
        {"learner": rng.choice(list(chosen.labels))},
        {"r": rng.choice([2, 4, 16])},
        {"first": first, "second": second},
        {"first": None, "second": None},
        *({name: rng.choice([*chosen.classes, None, None, None])} for name in ("cls", "other")),
        {"k": rng.integers(2, 12)},
        {"epsilon": rng.choice([0, 3e-5, 1e-3])},
    ]
    return changes[rng.integers(len(changes))]


@pytest.mark.parametrize("seed", range(3))
def test_any_sequence_of_changes_to_the_selection(study, seed):
    rng, url, would_have_moved = np.random.default_rng(seed), {"k": "5"}, 0
    for _ in range(80):
        before = select(study, url)
        changes = any_change(rng, before)
        name = next(iter(changes))
        url = before.url_after(url | before.shown, **changes)
        after = select(study, url)

        old, new = controls_of(before), controls_of(after)
        moved = {key for key in old if old[key] != new[key]}
        assert moved <= ({name, "r"} if name == "learner" else {name})
        assert not after.stale
        assert name == "cls" or after.cls == before.cls
        assert name in ("first", "target") or after.pair == before.pair
        assert set(after.pair) <= set(after.drift.domains)
        would_have_moved += select(study, after.params).shown != after.shown
    assert would_have_moved


def test_units_end_with_their_model(study):
    chosen = select(study, {})
    url = dict.fromkeys(("unit", "pins", "off"), "block0/neuron/1") | {"edges": "20"}
    rival = next(key for key in chosen.labels if key != chosen.learner.id)
    for changes in ({"learner": rival}, {"r": 16}, {"target": "sketch"}):
        assert url.keys() & chosen.url_after(url, **changes).keys() == {"edges"}
    for changes in ({"k": 3}, {"r": 2}, {"cls": chosen.classes[1]}):
        assert url.items() <= chosen.url_after(url, **changes).items()


def widgets_of(app):
    kinds = (app.selectbox, app.slider, app.select_slider, app.multiselect)
    bound = (each for kind in kinds for each in kind if (each.key or "").startswith("bound-"))
    return {each.key.removeprefix("bound-"): each for each in bound}


def values_of(app):
    return {name: widget.value for name, widget in widgets_of(app).items()}


def circuit_of(app):
    """The class and the domains of the circuit on screen."""
    (graph,) = (c for c in app.get("bidi_component") if c.proto.id.endswith("graph"))
    names = re.findall(r"class 00\d", said(app, "finding") + said(app, "heading"))
    return names[:1], re.search(r'"sides": ?(\[.*?])', graph.proto.json)[1]


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.acceptance)])
def test_any_sequence_of_controls_and_pages(run_page, served, study, seed):
    rng, page = np.random.default_rng(seed), "Evidence"
    app = run_page(served, page, study="level", k=5, view="Graded shift")
    for page in rng.permutation([name for name in page_files() if name not in (HOME, "Runs")]):
        before = values_of(app)
        after = values_of(follow(app, page, page))
        # Attention's domain is that of its images, and the other pages' is the new domain.
        shared = (before.keys() & after.keys()) - {"domain"}
        assert all(after[name] == before[name] for name in shared)
        for _ in range(3):
            before, widgets = values_of(app), widgets_of(app)
            learners = [x.id for x in select(study, url_of(app)).fold.learners]
            options = {"k": [3, 5, 9], "r": [4, 16], "epsilon": [0.0, 1e-3], "cls": ["class 002"]}
            options |= {"learner": learners, "target": ["art", "sketch"], "opacity": [20]}
            options["pair"] = ["Mean of source pairs", "cartoon → photo"]
            if not options.keys() & widgets.keys():
                break
            name = rng.choice(sorted(options.keys() & widgets.keys()))
            value = options[name][rng.integers(len(options[name]))]
            after = values_of(widgets[name].set_value(value).run())
            assert not app.exception and after[name] == value
            moved = {key for key in before.keys() & after.keys() if before[key] != after[key]}
            assert moved <= {name} | TIED.get(name, set()), (page, name)


@pytest.mark.parametrize("page", ["Tune", "Circuits"])
def test_the_sliders_leave_the_circuit_in_place(run_page, served, study, page):
    app = run_page(served, page, study="level", k=5)
    first, defaults = circuit_of(app), set()
    for name, value in (("k", 2), ("r", 16), ("k", 11)):
        widgets_of(app)[name].set_value(value).run()
        assert circuit_of(app) == first
        defaults.add(str(select(study, select(study, url_of(app)).params).shown))
    assert len(defaults) > 1


def url_of(app):
    return {name: x if isinstance(x, str) else x[-1] for name, x in app.query_params.items()}


@pytest.mark.acceptance
def test_a_poll_that_is_under_way_undoes_no_choice(served, server, browser):
    small = {"classes": 3, "learners": 2, "waiting": 1, "widths": (23, 29)}
    write_study(served, "polled", **small)
    write_study(served, "polled-too", domains=("a", "b", "c"), **small)
    user, sent, late = Visitor(browser), [], None

    def delay(socket):
        """While `late` is a list, the server's answers wait in it."""
        far = socket.connect_to_server()
        socket.on_message(lambda message: (sent.append(message), far.send(message)))
        far.on_message(lambda x: socket.send(x) if late is None else late.append((socket, x)))

    user.page.route_web_socket("**/stream", delay)
    user.open(server.url("Drift", study="polled"))
    for name, target in (("polled-too", "c"), ("polled", "sketch")):
        user.page.locator(".st-key-bound-study input").click()
        late, enough = [], len(sent) + 1 + FRAGMENT_POLLS
        user.page.get_by_role("option", name=name, exact=True).click()
        while len(sent) < enough:
            user.page.wait_for_timeout(100)
        while late:
            socket, message = late.pop(0)
            socket.send(message)
        late = None
        expect(user.page.locator(".st-key-bound-target input")).to_have_value(target)
        assert user.settle().sidebar[0] == name and f"study={name}" in user.page.url
    user.context.close()
