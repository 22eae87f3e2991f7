"""Choosing the reader for a file, by the end of its name."""

from pathlib import Path

from superstat.data.files import json_tables, text
from superstat.data.files.arrays import load_hdf5, load_netcdf, load_npy
from superstat.data.files.cells import Cells, Format
from superstat.data.files.workbook import load_workbook
from superstat.errors import InputError

_LOADERS = {
    ".parquet": lambda cells, path, *_: cells.stream_parquet(path),
    ".npy": load_npy,
    **dict.fromkeys([".xlsx", ".xlsm"], load_workbook),
    **dict.fromkeys([".nc", ".nc4", ".cdf"], load_netcdf),
    **dict.fromkeys([".h5", ".hdf5", ".hdf", ".he5"], load_hdf5),
}
_JSON = (".json", ".jsonl", ".ndjson", ".geojson")
_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"
# For a file whose name does not say what it is.
_NO_TEXT: dict[tuple[bytes, ...], str] = {
    (
        _OLD_WORKBOOK,
    ): "It is an old Excel workbook (xls), or has a password. Save it as xlsx or CSV.",
    (b"PK\x03\x04",): "It is a zip archive, such as ods or npz. Unpack it, or save it as CSV.",
    (b"\x1f\x8b",): "It is gzipped. Unpack it, or end its name in .gz.",
    (b"PAR1\x15",): "It is Parquet. End its name in .parquet.",
    (b"\x93NUMPY",): "It is a NumPy array. End its name in .npy.",
    (b"\x89HDF",): "It is HDF5 or NetCDF. End its name in .h5 or .nc.",
    (b"CDF\x01", b"CDF\x02"): "It is NetCDF. End its name in .nc.",
    (b'{"', b"[{", b"{\n", b"[\n", b"{\r", b"[\r"): "It is JSON. End its name in .json.",
}


def load(path: Path, form: Format, wanted: str | None, folder: Path) -> Cells:
    """`wanted` names a column. `folder` is for copies, and must outlast the cells."""
    suffix, cells = path.suffix.lower(), Cells()
    with path.open("rb") as file:
        start = file.read(8)
    if start.startswith(_OLD_WORKBOOK):
        raise InputError(_NO_TEXT[(_OLD_WORKBOOK,)])
    if suffix in _LOADERS:
        _require_small(path, {load_workbook: 128, load_npy: 2048}.get(_LOADERS[suffix]))
        _LOADERS[suffix](cells, path, form, wanted)
    elif (Path(path.stem) if suffix in text.OPENERS else path).suffix.lower() in _JSON:
        _require_small(path, json_tables.MOST_MEBIBYTES)
        json_tables.load_json(cells, path, form, wanted)
    else:
        for signatures, message in _NO_TEXT.items():
            if start.startswith(signatures) and suffix not in text.OPENERS:
                raise InputError(message)
        _require_small(path, text.MOST_MEBIBYTES)
        text.load_text(cells, path, form, wanted, folder)
    cells.sql("SET enable_external_access = false").fetchall()
    return cells


def _require_small(path: Path, most_mebibytes: int | None) -> None:
    size = path.stat().st_size / 2**20
    if most_mebibytes and size > most_mebibytes:
        raise InputError(
            f"It holds {size:,.0f} MiB, and a file of this kind is read whole, up to "
            f"{most_mebibytes:,} MiB. Convert it to Parquet, which is streamed."
        )
