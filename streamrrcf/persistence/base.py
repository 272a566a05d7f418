"""The base of every detector: one description of its state serves pickle, copy and `save`."""

import copy
import functools
import inspect
from typing import Any, Self

from streamrrcf.persistence.archive import pack
from streamrrcf.persistence.atomic_write import PathLike, write_atomically
from streamrrcf.persistence.state_reader import State, StateReader


class SerializableMixin:
    """A detector that is its constructor's parameters plus what it has learned.

    A subclass keeps each parameter in an attribute of the same name, as river requires.
    """

    def save(self, path: PathLike) -> None:
        """Write the detector to a file that `streamrrcf.load` opens.

        The file is replaced in one step and is on the disk when this returns. After any failure
        the old file is whole.

        Parameters
        ----------
        path
            The file. Any name will do; the contents are those of an `.npz`.

        Raises
        ------
        TypeError
            If the detector holds a foreign object, such as a river model or a function.

        Examples
        --------
        >>> import tempfile
        >>> from streamrrcf import StreamRRCF, load
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     StreamRRCF(seed=7).save(f"{directory}/pump.npz")
        ...     load(f"{directory}/pump.npz").seed
        7
        """
        write_atomically(path, self.to_bytes())

    def to_bytes(self) -> bytes:
        """What `save` would write, for `streamrrcf.loading.from_bytes`.

        Examples
        --------
        >>> from streamrrcf import StreamRRCF
        >>> StreamRRCF().to_bytes()[:2]
        b'PK'
        """
        return pack(self)

    def clone(
        self, new_params: dict[str, Any] | None = None, include_attributes: bool = False
    ) -> Self:
        """Return an untrained detector with the same parameters, except for `new_params`.

        With `include_attributes`, return an exact copy; `new_params` must then be mutable.
        """
        if not include_attributes:
            return super().clone(new_params)  # type: ignore[misc,no-any-return]
        clone = copy.deepcopy(self)
        if new_params:
            clone.mutate(new_params)  # type: ignore[attr-defined]
        return clone

    def get_state(self) -> State:
        """Return what has been learned, without parameters, scratch arrays or caches."""
        raise NotImplementedError

    def load_state(self, reader: StateReader) -> None:
        """Validate and load what `get_state` returned, into a newly constructed detector."""
        raise NotImplementedError

    def __getstate__(self) -> State:
        cls: type = type(self)
        parameters = {name: getattr(self, name) for name in get_parameter_names(cls)}
        return {"parameters": parameters, "learned": self.get_state()}

    def __setstate__(self, state: State) -> None:
        reader = StateReader(state)
        type(self).__init__(self, **reader.read_value("parameters", dict))
        self.load_state(reader.read_group("learned"))


@functools.cache
def get_parameter_names(cls: type) -> tuple[str, ...]:
    return tuple(inspect.signature(cls).parameters)
