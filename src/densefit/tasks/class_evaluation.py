"""The former classes of evaluations, until their callers use `Evaluation` and `ScoredRows`."""

from densefit.tasks.evaluation import Evaluation
from densefit.tasks.scored_rows import ScoredClasses, ScoredRows, headline_for

__all__ = ["ClassEvaluation", "former_class", "headline_for"]


def former_class(kind: type[ScoredRows]) -> type:
    class ByRows(type):
        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, Evaluation) and isinstance(instance.scored, kind)

    class Former(Evaluation, metaclass=ByRows):
        score_name = kind.score_name
        __dataclass_fields__ = kind.__dataclass_fields__

        def __init__(self, *fields: object, **named: object) -> None:
            is_whole = len(fields) == 1
            super().__init__(fields[0] if is_whole else kind(*fields, **named))

        def __reduce__(self) -> tuple[object, ...]:
            return Evaluation, (self.scored,)

    return Former


ClassEvaluation = former_class(ScoredClasses)
