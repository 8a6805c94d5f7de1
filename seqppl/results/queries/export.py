"""The fit for a reader, and for ArviZ."""

from seqppl.results.queries.base import Queries
from seqppl.zoo.description import Description


class ExportQueries(Queries):
    def _description(self) -> Description:
        from seqppl.zoo.description.models import describe_model  # Few programs need it.

        if len(self.replay.info.observed) == 1:
            self.replay.site.require_unchanged()
        return describe_model(self.model, self.data)
