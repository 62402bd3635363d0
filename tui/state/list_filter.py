"""Decides whose records, and which workspace's, the app shows."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from skytui import display, scope
from skytui.model.operation import Operation
from skytui.model.workspace import DEFAULT, Owned, UserContext
from tui.text import fmt
from tui.text.fmt import Line
from tui.widgets.rows import Column

if TYPE_CHECKING:
    from tui.window import Window

USER: Column[Owned] = Column("USER", lambda each: fmt.line(each.owner), lambda each: each.owner, least=6, most=20)


class ListFilter:
    def __init__(self, app: "Window") -> None:
        self._app = app
        self.scope = scope.Scope(UserContext(user=app.client.caller.user))
        self._chosen: str | None = None  # The workspace that was chosen in this app, if any.
        self._has_context = False

    @property
    def user_context(self) -> UserContext:
        return self.scope.user_context

    @property
    def workspace(self) -> str:
        """Return the workspace's name, or "" for a user who has only the default one."""
        seen = self.user_context
        return "" if (seen.workspace, seen.workspaces) == (DEFAULT, (DEFAULT,)) else seen.workspace or ""

    @property
    def names_owners(self) -> bool:
        return self.scope.everyone and bool(self.user_context.named_users)

    def shows(self, record: Owned) -> bool:
        return self.scope.reaches(record) and self.concerns(record)

    def concerns(self, record: Owned) -> bool:
        """Return whether the record concerns the user, in any workspace. Operations on their clusters do."""
        seen = self.user_context
        if self.scope.everyone or not seen.named_users:
            return True
        if isinstance(record, Operation) and (cluster := self._app.records.clusters.get(record.cluster_id)):
            return seen.owns(cluster) or record.owner == seen.user
        return seen.owns(record)

    def update(self, user_context: UserContext) -> None:
        """Take a user context from the feed. The feed may have begun in another workspace, so that is kept."""
        self._take(replace(user_context, workspace=self.user_context.workspace) if self._has_context else user_context)
        self._has_context = True

    def reread(self) -> None:
        """Ask the engine for the user context again, since the config may have changed."""
        if self._has_context:
            self._tell_engine(self._chosen)
            self._app.call(self._app.client.user_context, self._take)

    def switch_to(self, workspace: str) -> None:
        self._chosen = workspace
        self._take(replace(self.user_context, workspace=workspace, problem=""))
        self._app.read_preferences()
        self._app.say(f"Workspace {workspace}, until you quit. skytui workspace use {workspace} keeps it.")

    def switch_people(self) -> None:
        self._set(replace(self.scope, everyone=not self.scope.everyone))
        self._app.say("Lists show everyone's." if self.scope.everyone else "Lists show only yours.")

    def bring_into_view(self, record: Owned) -> None:
        if not self.concerns(record):
            self.switch_people()
        if not self.scope.reaches(record):
            self.switch_to(record.workspace)

    def ask_first(self, records: Iterable[Owned], title: str, verb: str, then: Callable[[], object]) -> None:
        """Go ahead at once with the user's own."""
        from tui.dialogs.confirm import Confirm

        if whose := self.scope.whose(records):
            self._app.call_later(self._app.push_screen, Confirm(title, (), whose, verb, then))
        else:
            then()

    def note_on(self, elsewhere: Sequence[Owned], others: Sequence[Owned], *, priced: bool) -> Line:
        """Return the note on a list's frame about the records that it hides."""
        notes = []
        groups = ((elsewhere, "in other workspaces", "workspace"), (others, "of others", "people"))
        for records, which, action in groups:
            if records:
                hourly = scope.hourly(records) if priced else 0
                cost = f", {display.money(hourly)}/h" if hourly else ""
                text = f"{self._app.keymap.key(action)}: {len(records):,} {which}{cost}".removeprefix(": ")
                notes.append(fmt.line(text, fmt.WARN if hourly else fmt.MUTED))
        return fmt.join(notes, " · ")

    def _take(self, user_context: UserContext) -> None:
        before = self.user_context.workspace
        self._set(
            replace(self.scope, user_context=replace(user_context, workspace=self._chosen or user_context.workspace))
        )
        # Launches go where the header says, whatever is chosen in another terminal meanwhile.
        self._tell_engine(self.workspace or self._chosen)
        if self._has_context and self.user_context.workspace != before:
            self._app.call_later(self._app.main.rebuild, "infra")

    def _tell_engine(self, workspace: str | None) -> None:
        self._app.client.caller = replace(self._app.client.caller, shown_workspace=workspace)

    def _set(self, new: scope.Scope) -> None:
        if new != self.scope:
            self.scope = new
            for page in self._app.main.pages.values():
                page.rescope()
