"""The cases of one run of the editor, of which one is open at a time."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from vesselseg.annotation.editor.session import Session
from vesselseg.annotation.editor.sources import Source
from vesselseg.errors import InputError

logger = logging.getLogger(__name__)

_PAUSE_SECONDS = 0.7  # after an action, before the mask's file is written: the page draws first


class Workbench:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.save_fault = ""  # why the mask's file could not be written, if it could not
        self._session: Session | None = None
        self._turn = threading.RLock()
        self._timer: threading.Timer | None = None

    @contextmanager
    def opened(self, name: str) -> Iterator[Session]:
        """The case's session, for one thread at a time. It is read again if another program has saved it."""
        with self._turn:
            if self._session and (self._session.name != name or self._session.is_overtaken()):
                self.close()
            self._session = self._session or Session(self.source, name)
            yield self._session

    def save_soon(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = threading.Timer(_PAUSE_SECONDS, self._save, [self._session])
        self._timer.start()

    def states(self) -> dict[str, str]:
        with self._turn:
            if self._session:
                self._save(self._session)
            return {name: self.source.state(name) for name in self.source.names}

    def close(self) -> None:
        with self._turn:
            if self._timer:
                self._timer.cancel()
                self._timer.join()
            session, self._session, self._timer = self._session, None, None
            if session:
                session.close()

    def _save(self, session: Session) -> None:
        try:
            session.save()
            self.save_fault = ""
        except (InputError, OSError) as error:
            self.save_fault = f"{session.case.target} could not be written. The edits are kept. {error}"
            logger.warning("%s", self.save_fault)
