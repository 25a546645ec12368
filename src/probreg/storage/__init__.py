"""Save a model to one file, and load it without executing anything in the file."""

import base64
import functools
import io
import json
import os
import secrets
import zipfile
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np

from probreg.storage.values import ModelDecoder, ModelEncoder, UnsupportedFileError

__all__ = ["FORMAT_VERSION", "load", "save"]

FORMAT_VERSION = 2
_MANIFEST = "probreg.json"
_ZIP_HEADER_SIZE = 30
# A smaller array is stored in the manifest, which takes less time than a ZIP member with a NumPy header does.
_MAX_INLINE_BYTES = 8192
_INVALID_FORMAT_MESSAGE = "It is not a probreg model file. Pass a file that probreg.save wrote; pickles are never read."


def save(model: object, path: str | os.PathLike[str]) -> None:
    """Write a result, an estimator or a distribution to one file.

    The write is atomic: after a failure, an existing file at `path` is unchanged.

    Parameters
    ----------
    model : result, estimator or distribution
        Lists, tuples and dicts of them work too.
    path : str or path-like
        A regular file in a directory that exists.

    Raises
    ------
    ValueError
        If the model holds code: a family written in Python, a formula that calls more than the listed transforms,
        a subclass, or an object of another library, such as a Pipeline.

    Examples
    --------
    >>> import os, tempfile
    >>> fit = pr.fit_normal(None, [1.0, 2.0, 6.0])
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = os.path.join(directory, "model.probreg")
    ...     pr.save(fit, path)
    ...     print(pr.load(path).loglik == fit.loglik)
    True
    """
    encoder = ModelEncoder()
    manifest = {"format": "probreg", "version": FORMAT_VERSION, "model": encoder.encode(model, type(model).__name__)}
    target = Path(os.path.realpath(path))
    mode = os.stat(path).st_mode if os.path.exists(path) else None
    # Renaming the temporary file would replace a pipe, a socket or a device.
    if (mode is not None and not target.is_file()) or not target.parent.is_dir():
        raise ValueError(
            f"Cannot save to path={os.fspath(path)!r}. Give the name of a regular file in a directory that exists."
        )
    temporary_path = target.with_name(f".probreg-{secrets.token_hex(8)}.tmp")
    try:
        with temporary_path.open("xb") as file:
            if mode is not None:
                temporary_path.chmod(mode)
            _write_archive(file, manifest, encoder.arrays)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote. The loaded model gives identical predictions.

    Parameters
    ----------
    path : str or path-like
        A file written by `save`, in this release or an earlier one.

    Returns
    -------
    result, estimator or distribution
        The object that was saved. Its type depends on the file, so type checkers see ``Any``.

    Raises
    ------
    ValueError
        If the file is damaged, was not written by `save`, or needs a newer version of probreg.
    """
    label = repr(os.fspath(path))
    with open(path, "rb") as file:
        header = file.read(_ZIP_HEADER_SIZE + len(_MANIFEST))
        file.seek(0)
        try:
            with zipfile.ZipFile(file) as archive:
                manifest = _read_manifest(archive)
                read_array = functools.partial(_read_array, archive, manifest.get("arrays", {}))
                return ModelDecoder(read_array, manifest["version"]).decode(manifest["model"])
        except UnsupportedFileError as error:
            raise ValueError(f"{label} cannot be loaded. {error}") from None
        except ImportError, MemoryError:
            raise
        except Exception as error:
            if header[:2] in b"PK" and header[_ZIP_HEADER_SIZE:] in _MANIFEST.encode():
                raise ValueError(f"{label} is truncated or damaged ({error}). Copy or save it again.") from error
            raise ValueError(f"{label} cannot be loaded. {_INVALID_FORMAT_MESSAGE}") from None


def _write_archive(file: BinaryIO, manifest: dict[str, Any], arrays: list[np.ndarray]) -> None:
    inline_arrays = {
        index: _encode_inline_array(array)
        for index, array in enumerate(arrays)
        if array.nbytes <= _MAX_INLINE_BYTES and array.dtype.kind in "biuf"
    }
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(manifest | {"arrays": inline_arrays}, allow_nan=False))
        for index, array in enumerate(arrays):
            if index not in inline_arrays:
                with archive.open(zipfile.ZipInfo(f"{index}.npy"), "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)


def _encode_inline_array(array: np.ndarray) -> dict[str, object]:
    order: Literal["C", "F"] = "F" if array.flags.fnc else "C"
    data = base64.b64encode(array.tobytes(order)).decode()
    return {"dtype": array.dtype.str, "shape": array.shape, "order": order, "data": data}


def _decode_inline_array(fields: dict[str, Any]) -> np.ndarray:
    """`np.frombuffer` refuses a dtype that holds objects."""
    values = np.frombuffer(base64.b64decode(fields["data"]), fields["dtype"])
    return values.reshape(fields["shape"], order=fields["order"]).copy("K")


def _read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    # Without compression, loading needs no more memory than the file's size suggests.
    if archive.getinfo(name).compress_type != zipfile.ZIP_STORED:
        raise UnsupportedFileError(
            "Its contents are compressed, which probreg.save never does. Use the file as it was saved."
        )
    return archive.read(name)


def _read_manifest(archive: zipfile.ZipFile) -> Any:
    manifest = json.loads(_read_member(archive, _MANIFEST))
    if manifest["format"] != "probreg":
        raise UnsupportedFileError(_INVALID_FORMAT_MESSAGE)
    if manifest["version"] > FORMAT_VERSION:
        raise UnsupportedFileError(
            f"It has the newer format version {manifest['version']}, and this probreg reads up to {FORMAT_VERSION}. "
            "Upgrade probreg."
        )
    return manifest


def _read_array(archive: zipfile.ZipFile, inline_arrays: dict[str, Any], index: int) -> np.ndarray:
    if (fields := inline_arrays.get(str(index))) is not None:
        array = _decode_inline_array(fields)
    else:
        array = np.lib.format.read_array(io.BytesIO(_read_member(archive, f"{index}.npy")), allow_pickle=False)
    return array.astype(array.dtype.newbyteorder("="), copy=False)
