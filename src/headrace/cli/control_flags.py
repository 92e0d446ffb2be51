"""The flags that say which of a repository's models are loaded, and when."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from headrace.cli.flags import flag
from headrace.cli.triton_flags import TritonFlags

if TYPE_CHECKING:
    from headrace.repository.control import ControlSettings


@dataclass(frozen=True)
class ControlFlags:
    model_control_mode: Annotated[
        Literal["none", "poll", "explicit"],
        flag(
            "model-control-mode",
            "Load at the start, as files change, or on request.",
            case_sensitive=False,
        ),
    ] = "none"
    load_model: Annotated[
        list[str] | None,
        flag("load-model", "Explicit mode starts with it, or * for all.", metavar="NAME"),
    ] = None
    repository_poll_secs: Annotated[
        float, flag("repository-poll-secs", "How often poll mode looks.", min=0, max=10**9)
    ] = 15
    allow_drain_on_reload: Annotated[
        bool,
        flag("allow-drain-on-reload", "Pause a model if two versions do not fit.", switch=True),
    ] = False
    allow_model_upload: Annotated[
        bool, flag("allow-model-upload", "A load request may bring its own files.", switch=True)
    ] = False
    exit_on_error: Annotated[
        bool, flag("exit-on-error", "Exit if a model fails to load.", switch=True)
    ] = True
    state_directory: Annotated[
        Path | None,
        flag("state-directory", "Where rollouts and baselines are saved.", metavar="DIR"),
    ] = None

    def settings(self, at_start: Sequence[str], triton: TritonFlags) -> "ControlSettings":
        from headrace.repository.control import ControlSettings  # late, as in `serve`

        is_polling_off = self.model_control_mode == "poll" and not self.repository_poll_secs
        chosen = triton.values.get
        return ControlSettings(
            mode="none" if is_polling_off else self.model_control_mode,
            at_start=at_start,
            poll_s=self.repository_poll_secs,
            exit_on_error=self.exit_on_error,
            may_drain_first=self.allow_drain_on_reload,
            may_upload=self.allow_model_upload,
            state_directory=self.state_directory and self.state_directory.absolute(),
            loads_at_once=chosen("model-load-thread-count", ControlSettings.loads_at_once),
            retries=chosen("model-load-retry-count", ControlSettings.retries),
        )
