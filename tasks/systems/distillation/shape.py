"""The shape of a student that is cut from its teacher."""

from bert_flax.errors import UserError
from bert_flax.model.config import ModelConfig
from bert_flax.pretraining.recipes import NEAR_ATTENTION

HEAD_WIDTH = 32  # of each attention head, in a student that sets `hidden`


def student_shape(teacher: ModelConfig, layers: int, hidden: int | None) -> ModelConfig:
    """With `hidden` the student is a ModernBERT, which learns word order from less text than BERT.

    Without it, the student has the teacher's shape with fewer layers.
    """
    if hidden:
        if hidden > teacher.embedding_width:
            raise UserError(
                f"`hidden` is {hidden}, and the teacher's embeddings are only "
                f"{teacher.embedding_width} wide."
            )
        shape = {"layers": layers, "hidden": hidden, "heads": hidden // HEAD_WIDTH}
        return ModelConfig.model_validate({"type": "modernbert", **shape, **NEAR_ATTENTION})
    if layers > teacher.layers:
        raise UserError(f"`layers` is {layers}, and the teacher has only {teacher.layers}.")
    return teacher.model_copy(update={"layers": layers})
