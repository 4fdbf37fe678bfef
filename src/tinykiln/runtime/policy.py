"""The cache policy: Prefect may reuse a result only while the store vouches for it."""

from dataclasses import dataclass
from typing import Any

from prefect.cache_policies import CachePolicy
from prefect.context import TaskRunContext

from tinykiln.base.errors import TinykilnError
from tinykiln.runtime.keys import Inputs, cache_key
from tinykiln.runtime.packing import unpack
from tinykiln.runtime.terms import Terms


@dataclass
class ContentPolicy(CachePolicy):
    """Keys a task by its code and the content of its inputs."""

    function: str = ""
    terms: Terms | None = None

    def compute_key(
        self,
        task_ctx: TaskRunContext,
        inputs: dict[str, Any],
        flow_parameters: dict[str, Any],
        **kwargs: Any,
    ) -> str | None:
        if self.terms is None:
            return None
        store = self.terms.store
        try:
            key = cache_key(self.function, Inputs.of(unpack(inputs)))
            known = store.recall(key)
            if known is None or known != _held_by_prefect(task_ctx, key):
                (store.results / key).unlink(missing_ok=True)
        except (TinykilnError, OSError, TypeError):
            # Prefect would log this and run uncached. The step meets it again, and fails properly.
            return None
        return key


def _held_by_prefect(context: TaskRunContext, key: str) -> object:
    try:
        return context.result_store.read(key).result
    except Exception:  # A damaged record fails in many ways.
        return None
