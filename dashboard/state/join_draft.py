"""A join that the user is setting up."""

from dataclasses import dataclass, field

from slatelab.engine.core.diagnostics import Diagnostic
from slatelab.engine.data import Join, JoinedSource, Source, Upload, open_log, suggest_join_keys


@dataclass
class JoinDraft:
    """The `log`, and the file to join to it once that is uploaded."""

    log: Source
    upload: Upload | None = None
    column_names: list[str] = field(default_factory=list)  # Those of `upload`.
    suggested_keys: list[tuple[str, str]] = field(default_factory=list)  # (The log's column, that of `upload`).
    _last_source: JoinedSource | None = None  # It caches its matches.

    def add_upload(self, upload: Upload) -> None:
        """Parse `upload`, and suggest its keys. A file that cannot be read raises InputError."""
        with open_log(upload) as table:
            self.column_names = list(table.columns)
        self.upload, self.suggested_keys = upload, suggest_join_keys(self.log, upload)

    def create_source(
        self, keys: dict[str, str], fill_with_zero: bool, keep_first: bool
    ) -> tuple[JoinedSource, list[Diagnostic]]:
        """The log after this join, and the diagnostics of the join. The arguments are the attributes of `Join`."""
        assert self.upload is not None
        join = Join(self.upload, keys, fill_with_zero, keep_first)
        if not self._last_source or self._last_source.joins[-1] != join:
            first, joins = (self.log.log, self.log.joins) if isinstance(self.log, JoinedSource) else (self.log, ())
            self._last_source = JoinedSource(first, (*joins, join))
        with open_log(self._last_source) as joined:
            return self._last_source, [
                each for each in joined.diagnostics if each.parameters.get("table_name") == self.upload.name
            ]
