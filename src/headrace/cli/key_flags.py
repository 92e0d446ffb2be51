"""The flags that say who may use the server."""

import dataclasses
from pathlib import Path
from typing import Annotated

from headrace.access.audit import AUDIT_LOG
from headrace.access.keys import Keys
from headrace.cli.flags import flag


@dataclasses.dataclass(frozen=True)
class KeyFlags:
    api_key: Annotated[
        str | None, flag("api-key", "The bearer key for all routes but health.", metavar="KEY")
    ] = None
    admin_key: Annotated[
        str | None,
        flag("admin-key", "The bearer key for /admin, loads and unloads.", metavar="KEY"),
    ] = None
    key_file: Annotated[
        Path | None, flag("key-file", "Keys, as `headrace keys` writes them.", metavar="FILE")
    ] = None
    audit_log: Annotated[
        Path | None, flag("audit-log", "Record all administration there.", metavar="FILE")
    ] = None
    allow_unauthenticated: Annotated[
        bool, flag("allow-unauthenticated", "Allow any --host without a key.", switch=True)
    ] = False

    def start(self) -> Keys:
        keys = Keys(self.api_key, self.admin_key, self.key_file)
        if self.audit_log is not None:
            AUDIT_LOG.start(self.audit_log)
        return keys
