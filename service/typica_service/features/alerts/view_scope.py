"""Read access to the views of a stream, or to those of one preset of its patrol."""

from dataclasses import dataclass
from typing import Self

from typica_client.alert_replies import AlertKind
from typica_service.domain.structs import replace
from typica_service.features.alerts.view_classification import VIEW_FAULTS
from typica_service.storage.records.alerts import ViewState, ViewTraits
from typica_service.storage.stream import Stream

UNCLASSIFIED = ViewTraits(None, is_camera=False)  # under `cult`, or before an environment has a model


def is_patrol(stream: Stream) -> bool:
    """A stream that is judged by its `embeddings` is a population, whatever its `patrol` option."""
    return stream.options.patrol and stream.config.embedding_dimension is None


@dataclass(frozen=True)
class ViewScope:
    """Each preset has a home view and faults of its own, as a fixed camera has. `preset` is None without a patrol."""

    stream: Stream
    preset: int | None

    @classmethod
    def from_environment(cls, stream: Stream, environment: int) -> Self:
        return cls(stream, stream.views.preset_by_environment.get(environment))

    @property
    def state(self) -> ViewState:
        views = self.stream.views
        return views if self.preset is None else views.presets.get(self.preset, ViewState())

    @property
    def has_camera_home(self) -> bool:
        home_view = self.state.home_view
        return home_view is not None and self.state.traits.get(home_view, UNCLASSIFIED).is_camera

    @property
    def is_moved(self) -> bool:
        return self.resolve_view(self.state.current_view) != self.resolve_view(self.state.home_view or 0)

    def merge_state(self, state: ViewState) -> ViewState:
        """Returns the stream's `views` with `state` as that of this scope."""
        views = self.stream.views
        return state if self.preset is None else replace(views, presets=views.presets | {self.preset: state})

    def get_source(self, name: str) -> str:
        """Returns the source of this scope's conditions of that `name`."""
        return name if self.preset is None else f"{name}/{self.preset}"

    def get_traits(self, environment: int) -> ViewTraits:
        """A merged environment has the traits of its target."""
        traits = self.state.traits
        return traits.get(self.stream.resolve_alias(environment)) or traits.get(environment, UNCLASSIFIED)

    def get_view(self, environment: int) -> int | None:
        view = self.get_traits(environment).view
        return None if view is None else self.resolve_view(view)

    def resolve_view(self, view: int) -> int:
        """Merging the first environment of a view into another environment merges their views."""
        target_view = self.get_traits(view).view if view in self.state.traits else None
        return view if target_view is None else target_view

    def get_fault(self, environment: int | None) -> AlertKind | None:
        """Returns None once a user has accepted the fault, in this light or in that in which it began."""
        if environment is None:
            return None
        traits = self.get_traits(environment)
        is_accepted = any(
            id is not None and self.stream.get_status(id) == "normal" for id in (environment, traits.inherited_from)
        )
        return traits.kind if traits.kind in VIEW_FAULTS and not is_accepted else None
