"""Which models a system descends from, and which taught it, for its model card."""

import os

from bert_flax.files import Path
from bert_flax.interop import card
from bert_flax.settings import is_folder
from tasks.report.parts import counted, in_prose
from tasks.study.config import Study
from tasks.study.layout import Result
from tasks.systems.encoder.system import BertSystem
from tasks.systems.system import System


def origin_text(study: Study, result: Result) -> str:
    """The sentences of a card that say how the model was made."""
    system, kind = study.systems[result.system], study.tasks[result.task].kind
    made = f"It was made with bert-flax, as the system {result.system}, for a task of kind {kind}."
    if not isinstance(system, BertSystem):
        return made
    start = _start(study, system)
    if system.layers and system.pretrained:
        name, source = study.encoders_in(system.teacher)[0]
        part = f"The lowest {counted(system.layers, 'layer')}"
        part = "New layers on the embeddings" if system.hidden else part
        relation = "descends" if source.layers else "started"
        start = f"{part} of {name}, which {relation} from {start}."
    else:
        start = f"Trained from {start}."
    if not (teacher := teacher_name(system)):
        return f"{start} {made}"
    bases = (public_name(base_model(study, one)) for _, one in study.encoders_in(teacher))
    names = list(dict.fromkeys(filter(None, bases)))
    built_on = f" (built on {in_prose(names)})" if names else ""
    return f"{start} It was taught by {teacher}{built_on}, which labelled a corpus for it. {made}"


def _start(study: Study, system: BertSystem) -> str:
    """Names the initial weights of the system, or of the teacher that it is cut from."""
    if not (source := _source(study, system)):
        return "random weights"
    base = public_name(base_model(study, system))
    if not _starts_from_export(study, source):
        return str(base)
    corpus = f"a corpus in {card.language_name(study.language)}"
    return f"{base}, adapted to {corpus}" if base else f"an encoder pre-trained on {corpus}"


def teacher_name(system: System) -> str | None:
    """The system's teacher. A control with `teacher_words: 0` counts as having none."""
    return system.teacher if isinstance(system, BertSystem) and system.teacher_words != 0 else None


def base_model(study: Study, system: System) -> str | None:
    """The hub name or the folder of the model from outside the run that a system descends from."""
    if not (isinstance(system, BertSystem) and (source := _source(study, system))):
        return None
    return pretrained_from(study) if _starts_from_export(study, source) else source.base_model()


def _source(study: Study, system: BertSystem) -> BertSystem | None:
    """The system itself, or the teacher that it is cut from. None for random weights."""
    if system.pretrained and system.layers:
        return _source(study, study.encoders_in(system.teacher)[0][1])
    return system if system.pretrained else None


def _starts_from_export(study: Study, system: BertSystem) -> bool:
    return system.base_model() in (None, os.fspath(study.folder.export))


def pretrained_from(study: Study) -> str | None:
    return study.bert.init.model if study.bert and study.bert.init else None


def public_name(model: str | None) -> str | None:
    """A card is published, so it names a folder without its path."""
    return Path(model).name if model and is_folder(model) else model
