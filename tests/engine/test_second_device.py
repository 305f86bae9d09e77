"""The GPU's way through the code, on the stand-in device of `tests/support/standin.py`."""

import copy
import functools
import inspect
import re
import shlex
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from pkgutil import resolve_name
from unittest.mock import patch

import numpy as np
import pytest
import torch
from torch import nn

from cas_core import add_model, workers
from cas_core.engine import references
from cas_core.engine.extraction import passes, residual
from cas_core.engine.extraction.knockout import logits_without
from cas_core.engine.extraction.maps import grad_cam, layer_cam
from cas_core.engine.training.batches import Batches
from cas_core.engine.training.loop import train
from cas_core.engine.training.state import Trainer, build_network
from cas_core.errors import CasError
from cas_core.runs.runner import Runner, new_run
from cas_core.settings.names import DEVICE_VARIABLE
from cas_core.settings.objectives import OBJECTIVES
from cas_core.settings.tasks import (
    Attention,
    DeleteByMap,
    ExportModel,
    GradCam,
    KnockOut,
    LayerCam,
    LocateUnits,
)
from cas_core.study.effects import Unit
from cas_core.study.files import read_arrays
from cas_core.study.reader import read_study
from cas_core.study.workspace import Workspace
from cas_core.workers import call
from tests.support.effects import assert_close, table_of, wide_resnet
from tests.support.images import write_shapes
from tests.support.networks import TINY_MODELS, images, tiny_network
from tests.support.references import (
    embedding,
    relative_difference,
    write_references,
    write_transformers,
)
from tests.support.runs import tiny_request
from tests.support.standin import NAME, Device, short_of_memory, standin_worker, transfers
from tests.support.training import CLASSES, fold_data, small_backbone, small_spec

pytestmark = pytest.mark.acceptance


@pytest.fixture(scope="module")
def worker():
    with standin_worker() as running:
        yield running


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("shapes"), per_class=5, size=16)


def in_worker(test):
    """The test's body runs in the process that has the device."""

    @functools.wraps(test)
    def submit(worker, **arguments):
        worker.submit(_body, f"{test.__module__}:{test.__name__}", arguments).result()

    names = ("worker", *inspect.signature(test).parameters)
    submit.__signature__ = inspect.Signature(
        [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
    )
    return submit


def _body(name, arguments):
    try:
        resolve_name(name).__wrapped__(**arguments)
    except pytest.fail.Exception as failure:
        raise AssertionError(str(failure)) from None


def on_both(name, **options):
    network = wide_resnet("spread") if name == "wide_resnet" else tiny_network(name, **options)
    return network, copy.deepcopy(network).to(NAME)


@in_worker
def test_the_stand_in_is_as_strict_as_a_gpu():
    here, there = torch.eye(2), torch.eye(2, device=NAME)
    for mixing in (torch.add, torch.mm, lambda a, b: torch.cat([a, b]), lambda a, b: a[b.long()]):
        with pytest.raises(RuntimeError, match="same device"):
            mixing(here, there)
    for reading in (np.asarray, lambda x: x.numpy()):
        with pytest.raises(TypeError, match="to numpy"):
            reading(there)
    waits = (float, bool, torch.nonzero, torch.unique, here.copy_, lambda x: x[x > 0])
    for waiting in (
        *waits,
        lambda x: here.to(x),
        lambda x: x.item(),
        lambda x: x.cpu(),
        lambda x: x.tolist(),
    ):
        with transfers() as made:
            waiting(there[0, :1])
        assert made.total() == 1, waiting
    with transfers() as made:
        (there[torch.tensor([1, 0])] * torch.tensor(2.0)).sum()
    assert not made


def whole_job(cas, executor, workspace, shapes, monkeypatch):
    """Every array that the commands store, and that the dashboard's questions give."""
    monkeypatch.setenv("CAS_WORKSPACE", str(workspace.path))
    monkeypatch.setattr("cas_core.workers.WorkerProcess", lambda: nullcontext(executor))
    monkeypatch.setattr("cas_core.workers._process", lambda: executor)

    def give(*words):
        outcome = cas(*words)
        assert outcome.status == 0, outcome.err
        return outcome

    def ask(request):
        return executor.submit(call, request).result()

    recipe = {"steps": 2, "pretrain_steps": 1, "batch_size": 2}
    run = tiny_request(shapes, device=None, image_size=16, recipe=recipe, units="adapter")
    for request in (
        run.replace(objective=("erm",), effect=("margin_mean",), projnorm=True),
        run.replace(objective=("cirl",), finetune=True),
    ):
        give(*shlex.split(request.command())[1:])
    study = read_study(workspace, "s")
    model, tuned = (study.learner(name).id for name in ("convnet-erm", "convnet-cirl-f"))
    give("assess", "s", shapes.parent / "new" / "d", "--learner", model)
    labels = ("--labels", shapes.parent / "labels.csv", "--force")
    repaired = give("repair", "s", "d", "--learner", model, *labels, "--json").json
    assert repaired["learner"], repaired["reason"]
    give("export-model", "s", tuned, "-o", workspace.path / "model.safetensors")

    pixels = (255 * images(3, 16)).byte().movedim(1, -1).numpy()
    found = {}
    for name, learner in (("adapters", model), ("tuned", tuned)):
        address, layers = (workspace.path, "s", learner), study.learner(learner).table("c").layers
        units = [np.eye(CLASSES, layer.width, dtype=bool) for layer in layers]
        found[name, "Grad-CAM"] = maps = ask(GradCam(address, pixels, None))
        found[name, "units"] = ask(GradCam(address, pixels, 1, units))
        found[name, "LayerCAM"] = ask(LayerCam(address, pixels, None))
        found[name, "deletion"] = ask(DeleteByMap(address, pixels, Attention(**maps)))
        found[name, "crops"] = ask(
            LocateUnits(address, pixels, "adapter", [0, 1, 2], np.ones(3), 0.5)
        )
        cases = [(), [Unit(0, 1), Unit(2, 0)]]
        found[name, "knock-outs"] = ask(KnockOut(address, "c", cases))._asdict()
    for path in [workspace.path / "model.safetensors", *study.folder.path.rglob("*.safetensors")]:
        # A repaired model is named by a checksum of its head.
        name = re.sub(r"repaired-[^/]*", "repaired", path.relative_to(workspace.path).as_posix())
        found[name] = read_arrays(path)
    return found, {each.folder.training().device for each in study.learners}


def _keep_references_in_float32():
    """Their rounding has its own test, and would hide a small fault in what follows from them."""
    references._fits_float16 = lambda _: False


def test_the_whole_job_gives_the_cpus_numbers(shapes, cas, tmp_path, monkeypatch):
    new = write_shapes(shapes.parent / "new", domains="d", per_class=26, size=16, seed=1)
    rows = [f"{path},{path.parent.name}\n" for path in sorted(new.rglob("*.png"))[1:]]
    monkeypatch.setenv("CAS_REFERENCES", ",".join(map(str, write_references(tmp_path))))
    (shapes.parent / "labels.csv").write_text("path,class\n" + "".join(rows))
    with standin_worker() as worker:
        worker.submit(_keep_references_in_float32).result()
        found, devices = whole_job(cas, worker, Workspace(tmp_path / NAME), shapes, monkeypatch)
    assert devices == {NAME}
    monkeypatch.setenv(DEVICE_VARIABLE, "cpu")
    with ThreadPoolExecutor(1) as thread:
        expected, _ = whole_job(cas, thread, Workspace(tmp_path / "cpu"), shapes, monkeypatch)
    assert found.keys() == expected.keys()
    for name, arrays in expected.items():
        for key, values in arrays.items():
            np.testing.assert_allclose(
                found[name][key], values, 1e-3, 1e-5, err_msg=f"{name} {key}"
            )


@pytest.mark.parametrize(
    ("objective", "ratio", "augment"),
    [*((name, 4, "fresh") for name in OBJECTIVES), ("cirl", None, "fresh"), ("cirl", 4, "cached")],
)
@in_worker
def test_training_steps_follow_the_cpus_and_never_wait(objective, ratio, augment, shapes):
    def losses(device):
        spec = small_spec(objective, ratio, augment=augment).replace(regularizer="dropout")
        data = fold_data(shapes, shapes.parent / "cache", device=device)
        network = build_network(spec, small_backbone(), CLASSES).to(device)
        batches, run = Batches(spec, network.backbone, data), Trainer(spec, network, 2, 2)
        list(batches.at(range(2)))  # fills the cache
        with transfers() as made:
            terms = [run.step(batch) for batch in batches.at(range(2))]
        assert made.keys() <= {("copy_", "_read")}, made  # the images have to get there
        return [float(step["loss"]) for step in terms]

    np.testing.assert_allclose(losses(NAME), losses("cpu"), rtol=1e-4)


@in_worker
def test_a_training_resumes_on_the_device(shapes, tmp_path):
    def stop(step, *_):
        if step == 2:
            raise InterruptedError

    spec, data = (
        small_spec("dann", head_first=True),
        fold_data(shapes, shapes.parent / "cache", device=NAME),
    )
    resumable = functools.partial(train, spec, small_backbone(), CLASSES, data, tmp_path / "saved")
    undisturbed, taken = resumable(), []
    with (
        patch("cas_core.engine.training.loop.SECONDS_BETWEEN_SAVES", 0),
        suppress(InterruptedError),
    ):
        resumable(stop)
    resumed = resumable(lambda step, *_: taken.append(step))
    assert (taken, resumed.history) == ([3, 4], undisturbed.history)


@pytest.mark.parametrize(
    ("name", "mode"),
    [("wide_resnet", "exact"), ("bottleneck", "linear"), ("vit", "exact"), ("vit", "linear")],
)
@in_worker
def test_effects_equal_the_cpus_and_no_batch_of_ablations_waits(name, mode):
    here, there = on_both(name)
    settings = {"size": here.backbone.input_size, "mode": mode, "effect": "margin", "k_max": 3}
    costs, expected = [], table_of(here, **settings)
    for size in (1000, 2):
        with (
            patch.object(passes.Pass, "_at_once", return_value=size),
            patch.object(residual.ResidualPass, "_at_once", return_value=size),
            transfers() as made,
        ):
            before = Device.operations
            assert_close(table_of(there, **settings), expected, 1e-3)
        costs.append((Device.operations - before, made))
    (few, waits), (many, waits_in_small_batches) = costs
    assert many > few
    assert waits_in_small_batches == waits, costs


@pytest.mark.parametrize("name", TINY_MODELS)
@in_worker
def test_every_familys_effects_maps_and_knock_outs_equal_the_cpus(name):
    def answers(network):
        prefixed = network.backbone.prefix(images(2).to(network.head.weight))
        without = logits_without(network, prefixed, [(0, 1), (2, 0)])
        maps = grad_cam(network, prefixed).maps, layer_cam(network, images(2)).maps
        return [without, *maps, *table_of(network, k_max=3)]

    here, there = on_both(name, size=64 if "mobilenet" in name else 32)
    assert_close(answers(there), answers(here), 1e-3)


@in_worker
def test_a_live_module_is_measured_where_it_lies(shapes, tmp_path):
    layers = [nn.Conv2d(3, 5, 3), nn.ReLU(), nn.Conv2d(5, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1)]
    module = nn.Sequential(*layers, nn.Flatten(), nn.Linear(4, CLASSES))
    options = {"data": shapes, "target": "c", "image_size": 16, "workspace": tmp_path}
    tables = []
    for device in ("cpu", NAME):
        add_model(device, module.to(device), ["1", "3"], **options)
        (learner,) = read_study(Workspace(tmp_path), device).learners
        assert learner.folder.training().device == device
        tables.append(learner.table("c").nodes + learner.table("c").edges)
    assert_close(*tables, 1e-3)


@pytest.mark.parametrize(("name", "largest"), [("convnet", 2**19), ("vit", 40_000)])
@in_worker
def test_effects_are_the_same_in_little_memory(name, largest):
    here, network = on_both(name)
    expected = table_of(here)
    with short_of_memory(largest_tensor=largest):
        assert_close(table_of(network), expected, 1e-3)
    assert Device.refusals


@in_worker
def test_a_step_is_the_same_wherever_memory_runs_out(shapes):
    spec, data = small_spec("coral"), fold_data(shapes, shapes.parent / "cache", device=NAME)
    backbone = small_backbone()
    batch = next(Batches(spec, backbone.to(NAME), data).at(range(1)))

    def stepped(**shortage):
        run = Trainer(spec, build_network(spec, backbone, CLASSES).to(NAME), 3, 2)
        before = Device.operations
        with short_of_memory(**shortage):
            run.step(batch)
        operations = Device.operations - before
        return operations, float(run.step(batch)["loss"])

    operations, loss = stepped()
    for failing in range(1, operations, 71):
        try:
            np.testing.assert_allclose(stepped(failing_operation=failing)[1], loss, rtol=1e-4)
        except CasError as error:
            assert "Out of memory" in str(error) and failing > operations / 2
        assert Device.refusals == 1


@in_worker
def test_a_run_or_a_question_that_memory_stops_says_so(shapes, tmp_path):
    workspace = Workspace(tmp_path)
    request = tiny_request(shapes, device=NAME, image_size=16, objective=("erm",), no_circuits=True)

    def run():
        with patch.object(workers, "WorkerProcess", lambda: ThreadPoolExecutor(1)):
            assert not Runner(workspace, new_run(workspace, [request])).run().failures

    def knock_out():
        (learner,) = read_study(workspace, "s").learners
        call(KnockOut((tmp_path, "s", learner.id), "c", [()]))

    for work in (run, knock_out):
        with short_of_memory(largest_tensor=2**10), pytest.raises(CasError, match="It ran out of"):
            work()
        work()


@in_worker
def test_maps_still_work_on_the_device_after_an_export(shapes, tmp_path):
    workspace = Workspace(tmp_path)
    request = tiny_request(shapes, device=NAME, image_size=16, objective=("erm",), no_circuits=True)
    with patch.object(workers, "WorkerProcess", lambda: ThreadPoolExecutor(1)):
        Runner(workspace, new_run(workspace, [request])).run()
    address = (tmp_path, "s", read_study(workspace, "s").learners[0].id)
    question = LayerCam(address, (255 * images(2, 16)).byte().movedim(1, -1).numpy(), None)
    before = call(question)["maps"]
    call(ExportModel(address, tmp_path / "model.safetensors", "safetensors"))
    np.testing.assert_array_equal(call(question)["maps"], before)


@in_worker
def test_references_run_in_float16_and_batches_with_decoding_ahead(shapes, tmp_path):
    folders = write_transformers(tmp_path)
    count = len([*shapes.rglob("*.png")])
    expected = call(embedding(folders, shapes, "cpu"))
    opened, batches, open_image = threading.Semaphore(0), [], references.ImageReader.open

    def note_opening(reader, path):
        opened.release()
        return open_image(reader, path)

    def note_batch(_, arguments, named):
        if not batches:  # the networks wait here, so only a thread can open the second batch
            assert all(opened.acquire(timeout=10) for _ in range(count))
        pixels = named["pixel_values"]
        batches.append((pixels.device.type, pixels.dtype, len(pixels)))

    for folder in folders:
        model = references._loaded(folder, None, torch.device(NAME), False)._model
        model.register_forward_pre_hook(note_batch, with_kwargs=True)
    with (
        patch.object(references, "_IMAGES_AT_ONCE", count - 5),
        patch.object(references.ImageReader, "open", note_opening),
    ):
        found = call(embedding(folders, shapes, NAME))
    assert batches == [(NAME, torch.float16, size) for size in (count - 5, count - 5, 5, 5)]
    assert not opened.acquire(blocking=False)  # both references share one decoding
    assert 0 < relative_difference(found, expected) < 0.01

    with short_of_memory(largest_tensor=2**17):
        assert relative_difference(call(embedding(folders, shapes, NAME)), expected) < 0.01
    assert Device.refusals


@pytest.mark.parametrize("overflowing", ["activations", "weights"])
@in_worker
def test_a_reference_that_overflows_in_float16_runs_in_float32(overflowing, shapes, tmp_path):
    import transformers

    folder = write_references(tmp_path)[0]
    model = transformers.AutoModel.from_pretrained(folder)
    stem = model.embedder.embedder
    if overflowing == "activations":
        stem.convolution.weight.data *= 5e4
        stem.normalization.weight.data /= 5e4
    else:
        stem.normalization.running_var *= 1e6
        stem.normalization.weight.data *= 1e3
    model.save_pretrained(folder)
    found, expected = (call(embedding([folder], shapes, device)) for device in (NAME, "cpu"))
    assert relative_difference(found, expected) < 1e-4
