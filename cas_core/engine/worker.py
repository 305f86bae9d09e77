"""The engine's one entrance: the function that answers each kind of request."""

from collections.abc import Callable
from typing import Any

from cas_core.engine import concepts, export, questions, references, tasks
from cas_core.engine.live import LiveModule
from cas_core.settings import tasks as requests
from cas_core.settings.tasks import Answer, WorkerRequest

_HANDLERS: dict[type, Callable[[Any], Any]] = {
    requests.WarmUp: lambda _: None,  # importing this module is all of the work
    requests.DescribeMachine: lambda request: tasks.describe(request.device),
    requests.RunTask: lambda request: tasks.run_task(request.task),
    requests.KeepCheckpoint: questions.keep_checkpoint,
    requests.ObserveModule: lambda request: LiveModule(
        request.module, request.sites, request.image_size
    ),
    requests.ExportModel: export.export,
    requests.LoadExport: lambda request: export.load(request.path, request.factory),
    requests.GradCam: questions.answer_grad_cam,
    requests.LayerCam: questions.answer_layer_cam,
    requests.DeleteByMap: questions.delete_by_map,
    requests.MixAmplitudes: questions.mix_amplitudes,
    requests.LocateUnits: questions.locate_units,
    requests.FitConcepts: concepts.fit_concepts,
    requests.MeasureConcepts: concepts.measure_concepts,
    requests.AblateConcepts: concepts.ablate_concepts,
    requests.KnockOutConcept: concepts.knock_out_concept,
    requests.MapConcept: concepts.map_concept,
    requests.EmbedCrops: references.embed_crops,
    requests.EmbedPhrases: references.embed_phrases,
    requests.EmbedImages: references.embed_images,
    requests.EmbedNames: references.embed_names,
    requests.KnockOut: questions.knock_out,
}


def answer(request: WorkerRequest[Answer]) -> Answer:
    """Carry out a request in this process, and return its answer."""
    return _HANDLERS[type(request)](request)
