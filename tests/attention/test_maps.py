"""Maps of the small demo's models, and their cache."""

import shutil

import numpy as np
import pytest
from scipy.special import softmax

from cas_core.attention.columns import GRAD_CAM, Column, circuit_units
from cas_core.attention.maps import map_sheet, mixed_sheet
from cas_core.settings.measurements import Setting
from cas_core.study.effects import Unit, unit_id
from cas_core.study.files import write_record
from cas_core.study.pictures import Gallery, Picture, partners, pixels_of
from cas_core.study.reader import read_study
from tests.support.maps import answer_here


@pytest.fixture
def asked(monkeypatch):
    return answer_here(monkeypatch)


@pytest.fixture
def study(demo_workspace, workspace, asked):
    for part in ("studies", "locations"):
        shutil.copytree(demo_workspace.path / part, workspace.path / part)
    return read_study(workspace, "demo")


@pytest.fixture
def column(study):
    return Column(study.learner("convnet-cirl"))


@pytest.fixture
def pictures(study, column) -> list[Picture]:
    return Gallery(study, [column.learner], "street", 1).pictures()[:4]


def maps(sheet):
    return np.array([[cell.map for cell in cells] for cells in sheet.cells])


def test_maps_are_of_the_network_that_made_the_stored_predictions(study, column, pictures):
    (cells,) = map_sheet(study, [column], pictures, None).cells
    stored = column.learner.predictions("street")
    logits = dict(zip(stored.ids, stored.logits, strict=True))
    wanted = softmax([logits[picture.id] for picture in pictures], axis=1)
    np.testing.assert_allclose([cell.probabilities for cell in cells], wanted, atol=5e-3)
    assert [cell.explained for cell in cells] == wanted.argmax(axis=1).tolist()


def test_the_worker_is_asked_once_for_each_distinct_question(study, column, pictures, asked):
    other = column._replace(learner=study.learner("convnet-coral"))
    questions = [
        ([column], pictures, 1),
        ([column], pictures, 2),
        ([column], pictures[::-1], 1),
        ([other], pictures, 1),
        *(([column._replace(circuit=Setting(k=k))], pictures, 1) for k in (3, 9)),
    ]
    first = [maps(map_sheet(study, *question)) for question in questions]
    assert len({each.tobytes() for each in first}) == len(asked) == len(questions)
    np.testing.assert_equal([maps(map_sheet(study, *each)) for each in questions], first)
    assert len(asked) == len(questions)

    folder = column.learner.folder
    write_record(folder.training_path, folder.training().model_copy(update={"checksum": 1}))
    map_sheet(study, *questions[0])
    assert len(asked) == len(questions) + 1


def test_a_circuits_map_is_the_sum_of_its_units_maps(study, column, pictures):
    circuit = column._replace(circuit=Setting(k=2))
    units = circuit_units(column.learner, "street", 1, circuit.circuit)
    table = column.learner.table("street")
    strongest = np.abs([np.average(x[:, 1], 0, table.counts[:, 1]) for x in table.nodes]).argmax()
    assert units[0] == unit_id(table.layers, Unit(*divmod(strongest, table.layers[0].width)))
    found = maps(
        map_sheet(study, [circuit, *(circuit._replace(unit=u) for u in units)], pictures, 1)
    )
    assert len(units) == 6 and found[0].any()
    np.testing.assert_allclose(found[0], found[1:].sum(axis=0), atol=1e-5)


def test_the_mix_is_a_plain_amplitude_mix_with_a_source_image(study, column, pictures):
    others = partners(study, column.learner, pictures)
    assert all(x.domain in column.learner.fold.sources and x.label != 1 for x in others)
    ours, theirs = (
        np.fft.fft2(pixels_of(x, column.learner), axes=(1, 2)) for x in (pictures, others)
    )
    spectrum = (0.4 * abs(ours) + 0.6 * abs(theirs)) * np.exp(1j * np.angle(ours))
    wanted = np.fft.ifft2(spectrum, axes=(1, 2)).real.clip(0, 255)
    plain, mixed = (mixed_sheet(study, [column], pictures, 1, share) for share in (0, 0.6))
    np.testing.assert_allclose([cell.pixels for cell in mixed.cells[0]], wanted, atol=1)
    coarse = map_sheet(study, [column._replace(method=GRAD_CAM)], pictures, 1)
    np.testing.assert_array_equal(maps(plain), maps(coarse))
    assert plain.moved_from(plain).max() < 1e-5 < mixed.moved_from(plain).mean()


def test_with_no_class_every_map_of_a_mix_explains_the_plain_images_prediction(study, pictures):
    columns = [Column(learner) for learner in study.learners[:2]]
    others = Gallery(study, study.learners, "printed", 2).pictures()[:2]
    shown = [others[0], *pictures[:2], others[1]]
    predicted = [cell.explained for cell in map_sheet(study, columns, shown, None).cells[0]]
    assert len(set(predicted)) > 1
    mixed = mixed_sheet(study, columns, shown, None, 1.0)
    assert [[cell.explained for cell in cells] for cells in mixed.cells] == [predicted] * 2
    alone = mixed_sheet(study, columns, shown[-1:], int(predicted[-1]), 1.0)
    np.testing.assert_allclose(mixed.cells[1][-1].map, alone.cells[1][0].map, atol=1e-5)


def test_filters_keep_exactly_the_mistakes_and_the_disagreements(study):
    stored = [learner.predictions("street") for learner in study.learners]
    named = np.array([each.logits.argmax(axis=1) for each in stored])
    ids, labels = stored[0].ids, stored[0].labels
    galleries = [Gallery(study, study.learners, "street", cls) for cls in range(4)]
    for only, wanted in (
        (
            "Mistakes",
            {i for i, y, each in zip(ids, labels, named.T, strict=True) if {*each} != {y}},
        ),
        ("Disagreements", {i for i, each in zip(ids, named.T, strict=True) if len({*each}) > 1}),
    ):
        assert {x.id for gallery in galleries for x in gallery.pictures(only)} == wanted != set()
    assert galleries[2].recall[study.learners[1].id] == np.mean(named[1, labels == 2] == 2)
